import numpy as np
import pytest

pytest.importorskip("prometheus_client")

from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.model.folder import load_model
from pointpillars_trt.pipeline.backends import open_pipeline
from pointpillars_trt.serve.batcher import Batcher
from pointpillars_trt.serve.metrics import Metrics
from pointpillars_trt.serve.thread_warnings import warnings_by_thread
from tests.serving import call, serving
from tests.tiny import random_scan


@pytest.fixture
def run(tiny_folder):
    """Queue all the scans, then start one pipeline. Gives the futures and how many batches ran."""

    def run(scans):
        metrics = Metrics()
        batcher = Batcher(4, 0, metrics)
        futures = [batcher.submit(scan) for scan in scans]
        with warnings_by_thread():
            batcher.add(open_pipeline(load_model(tiny_folder), "onnxruntime"))
            batcher.close()
        return futures, metrics.registry.get_sample_value("pointpillars_batch_size_count")

    return run


@pytest.mark.filterwarnings("ignore::pointpillars_trt.ScanWarning")
def test_queued_scans_run_together_except_a_large_one(run, local):
    scans = [random_scan(seed=seed) for seed in range(7)] + [random_scan(points=140_000)[:, :4] / 2]
    futures, batches = run(scans)
    assert batches == 3
    for scan, future in zip(scans, futures, strict=True):
        np.testing.assert_array_equal(future.result().found.boxes, local(scan).boxes)


@pytest.mark.filterwarnings("ignore::pointpillars_trt.ScanWarning")
def test_a_failure_or_a_warning_stays_with_its_own_scan(run, local):
    good = random_scan()
    (first, broken, empty, last), _ = run([good, good[:, :2], good[:0], good])
    assert isinstance(broken.exception(), PointPillarsError)
    assert empty.result().warnings == ["no boxes: the scan has no points"]
    for future in (first, last):
        assert future.result().warnings == []
        np.testing.assert_array_equal(future.result().found.boxes, local(good).boxes)


def test_a_warm_gpu_server_allocates_nothing_more(gpu, tiny_folder):
    with serving(tiny_folder, backend="tensorrt", batch=3, max_points=140_000) as server:
        pipeline = server.service.pipeline
        warm = pipeline.gpu_memory()
        for points in (10, 40_000, 140_000):
            assert call(server.url, "/v1/detect", random_scan(points=points).tobytes())[0] == 200
        for points in (10, 40_000):
            pipeline.detect([random_scan(points=points)] * 3, timed=True)
        assert pipeline.gpu_memory() == warm
