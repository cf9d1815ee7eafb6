"""Each CUDA stage against its CPU twin: on a GPU where there is one, and in Numba's simulator."""

import re
from threading import Thread
from time import sleep
from types import SimpleNamespace

import numpy as np
import pytest

from pointpillars_trt import Sensor
from pointpillars_trt.grid import GridConfig
from pointpillars_trt.heads.anchor.config import HeadConfig, MultiHead
from pointpillars_trt.model.config import EncoderConfig, PaddedInput, SelectionConfig
from pointpillars_trt.sensor.mount import Mount
from pointpillars_trt.stages.boxes import Selection
from pointpillars_trt.stages.pillars import Grid
from pointpillars_trt.stages.placement import PIECE, gain_of, scale_of
from pointpillars_trt.stages.postprocess import BoxSelector
from pointpillars_trt.stages.preprocess import encoder_inputs, make_pillars
from pointpillars_trt.stages.scatter import Canvas
from pointpillars_trt.stages.surround import merging
from tests.centres import centre_config
from tests.tiny import random_scan, tiny_config

pytest.importorskip("numba_cuda")

from pointpillars_trt.stages.padding_cuda import Padder
from pointpillars_trt.stages.placement_cuda import PLACEMENTS
from pointpillars_trt.stages.postprocess_cuda import DeviceSelector
from pointpillars_trt.stages.preprocess_cuda import Preprocessor
from pointpillars_trt.stages.scatter_cuda import DeviceCanvas
from pointpillars_trt.stages.surround_cuda import ViewFinder
from tests.simulator import SIMULATED, SimulatedStream, run_in_simulator

POINTS = 150 if SIMULATED else 90_000  # more than one point for each thread of the prefix sum
SMALL = GridConfig(
    range=(0, -4, -3, 6, 4, 1), pillar_size=(0.5, 0.5, 4), max_pillars=40, max_points=4
)
LARGE = GridConfig(
    range=(0, -8, -3, 12, 8, 1), pillar_size=(0.1, 0.1, 4), max_pillars=4000, max_points=20
)
GRID = SMALL if SIMULATED else LARGE
DYNAMIC = GRID.model_copy(update={"max_points": 0, "kept_z": (-9, 9)})


@pytest.fixture(params=["simulator" if SIMULATED else pytest.param("gpu", marks=pytest.mark.gpu)])
def stream(request):
    if SIMULATED:
        yield SimulatedStream()
        return
    from pointpillars_trt.gpu.stream import Stream

    with request.getfixturevalue("gpu"):
        yield Stream()


@pytest.mark.skipif(SIMULATED, reason="this is the simulator")
def test_the_twins_agree_in_the_simulator():
    assert " passed, 2 skipped" in run_in_simulator(__file__)


class Borrowed:
    """Stands for the backbone's scratch memory."""

    def __init__(self, stream):
        self.stream, self.lent = stream, []

    def __call__(self, shape, dtype):
        self.lent.append(self.stream.zeros(shape, dtype))
        return self.lent[-1]

    def spoil(self):
        for array in self.lent:
            self.stream.upload(array, np.full(array.shape, 7_654_321, array.dtype))


@pytest.mark.skipif(SIMULATED, reason="this is the simulator")
def test_every_kernel_compiles_for_a_gpu(monkeypatch):
    """The simulator runs any Python, and so passes some that Numba cannot type."""
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    if cuda.is_available():
        pytest.skip("the twins run on this GPU")
    target, launched = SimpleNamespace(compute_capability=(9, 0)), {}
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: target)

    class Compiling(SimulatedStream):
        def zeros(self, shape, dtype):
            return np.zeros(shape, dtype)

        def launch(self, kernel, blocks, threads, *arguments):
            launched.setdefault((kernel.py_func, tuple(map(typeof, arguments))))

    stream = Compiling()
    encoder = EncoderConfig(layout="padded", inputs=(PaddedInput(columns=("x",)),))
    anchors = tiny_config().anchors.model_copy(update={"min_pillars": 1})
    config = tiny_config(encoder=encoder, anchors=anchors)
    _, pillars = both_pillars(stream, config)
    Padder(stream, config, 1).enqueue(pillars)
    halves = np.zeros((1, 1, 8), "f2")
    DeviceCanvas(stream, config, 1, 8, "f2").enqueue(pillars, halves)
    selector = device_selector(stream, stream.zeros, config, 4)
    selector.enqueue(halves, pillars.cells, pillars.occupied)
    views = ViewFinder(stream, selector.results)
    merger = DeviceSelector(stream, stream.zeros, views, merging(config), (), 1)
    merger.enqueue(views.rows, None, views.occupied)
    centres = centre_config(DYNAMIC)
    DeviceCanvas(stream, centres, 1, 8, "f2").enqueue(pillars, halves)
    device_selector(stream, stream.zeros, centres).enqueue(halves, pillars.cells, pillars.occupied)
    for kernel in launched:
        entry = cuda.compile_ptx(*kernel, cc=(9, 0))[0].partition(".entry")[2]
        before, wait, _ = entry.partition("griddepcontrol.wait")
        assert wait and not re.search(r"\b(bra|atom|ld\.global|st\.global)\b", before)
        on_orin = cuda.compile_ptx(*kernel, cc=(8, 7))[0]
        assert ".entry" in on_orin and "griddepcontrol" not in on_orin


def device_selector(stream, scratch, config, batch=1):
    finder = config.detection_head.device_finder(stream, batch, 0.5, config.selection.per_class)
    selection = Selection.of(config)
    return DeviceSelector(stream, scratch, finder, selection, config.classes, batch)


def preprocess(stream, preprocessor, scans, mount=None, **options):
    placements = (mount or Mount(Sensor(), tiny_config())).placements
    sources, on_device = stream.mapped((len(scans), PLACEMENTS + placements.size), np.float64)
    for frame, scan in enumerate(scans):
        pinned, _ = stream.mapped((len(scan) + 1, scan.shape[1]), np.float32)
        pinned[: len(scan)] = scan
        sources[frame] = pinned.ctypes.data, len(scan), *pinned.strides, 0, 0, *placements.ravel()
        scans[frame] = pinned[: len(scan)]
    scales = stream.zeros((len(scans) * len(placements), 4), np.float64)
    preprocessor.enqueue(on_device, scales, **options)
    stream.wait()
    return preprocessor.pillars


def test_points_that_the_host_is_still_copying_are_waited_for(stream):
    config, scan = tiny_config(GRID), random_scan(GRID, POINTS, 3)
    preprocessor = Preprocessor(stream, stream.zeros, config, 1, POINTS)
    preprocess(stream, preprocessor, [scan[:1]])  # compiles
    pinned, _ = stream.mapped(scan.shape, np.float32)
    stamps, _ = stream.mapped((POINTS // PIECE + 1,), np.int64)
    placements = Mount(Sensor(), config).placements.ravel()
    sources, on_device = stream.mapped((1, PLACEMENTS + len(placements)), np.float64)
    sources[0] = pinned.ctypes.data, POINTS, *pinned.strides, stamps.ctypes.data, 7, *placements
    pinned[:], stamps[:] = np.nan, 6

    def copy():
        for piece in reversed(range(len(stamps))):
            sleep(0.5 / len(stamps))
            rows = slice(piece * PIECE, (piece + 1) * PIECE)
            pinned[rows], stamps[piece] = scan[rows], 7

    scales = stream.zeros((1, 4), np.float64)
    Thread(target=copy).start()
    preprocessor.enqueue(on_device, scales)
    want = make_pillars(scan, Grid.of(config)).features
    np.testing.assert_array_equal(stream.download(preprocessor.pillars.features, want.shape), want)


def both_pillars(stream, config, seed=0):
    scan = random_scan(GRID, POINTS // 2, seed)
    on_device = preprocess(stream, Preprocessor(stream, stream.zeros, config, 1, POINTS), [scan])
    return make_pillars(scan, Grid.of(config)), on_device


@pytest.mark.parametrize("columns", [4, 5])
def test_pillars_are_the_cpus_bit_for_bit_frame_after_frame(stream, columns):
    config = tiny_config(GRID, encoder=EncoderConfig(point_columns=columns))
    crowded = random_scan(GRID, POINTS, 1, columns)
    crowded[::2, :3] = (1.01, 1.01, 0)
    crowded[3, 0], crowded[5, 3] = np.nan, np.inf
    overfull = random_scan(GRID, POINTS, 2, columns)
    overfull[:, :2] = np.random.default_rng(2).uniform((0, -4), (6, 4), (POINTS, 2))
    assert make_pillars(overfull, Grid.of(config)).occupied > GRID.max_pillars
    scratch = Borrowed(stream)
    preprocessor = Preprocessor(stream, scratch, config, 2, POINTS)
    for scans in ([crowded, overfull], [crowded[:0], overfull[:9]]):
        scratch.spoil()
        features, *tables, occupied = map(stream.download, preprocess(stream, preprocessor, scans))
        for frame, scan in enumerate(scans):
            want = make_pillars(scan, Grid.of(config))
            assert occupied[frame] == want.occupied
            for got, table in zip(tables, (want.cells, want.starts, want.counts), strict=True):
                np.testing.assert_array_equal(got[frame, : len(table)], table)
            np.testing.assert_array_equal(features[frame, : len(want.features)], want.features)


@pytest.mark.parametrize(
    ("sensor", "levels"),
    [
        (Sensor(pitch=5, yaw=30, ego=(-1, 2, -1, 1.5)), lambda values: np.round(values * 255)),
        (Sensor(), lambda values: np.round(values * 255) - 128),
        (Sensor(reflectance_max=7), lambda values: values * 9),
        (Sensor(height=2), lambda values: 10 * np.log10(values)),
    ],
    ids=["0-255", "signed", "stated", "decibels"],
)
def test_each_view_is_placed_and_rescaled_as_on_the_cpu(stream, sensor, levels):
    config, views = tiny_config(GRID), 4 if sensor.ego else 1
    scan, mount = (
        random_scan(GRID, POINTS // 2) - np.float32([2, 0, 0, 0]),
        Mount(sensor, config, views),
    )
    scan[:, 3], scan[::7, 3] = levels(scan[:, 3]), np.nan
    preprocessor = Preprocessor(stream, stream.zeros, config, views, POINTS // 2)
    features, cells, *_ = map(stream.download, preprocess(stream, preprocessor, [scan], mount))
    for view, placement in enumerate(mount.placements):
        gain = gain_of(scale_of(scan, placement, 1), 1)
        want = make_pillars(scan, Grid.of(config), placement, gain)
        assert view or 0.3 < want.features[1:, 3].mean() < 0.7
        np.testing.assert_array_equal(cells[view, : len(want.cells)], want.cells)
        np.testing.assert_allclose(features[view, : len(want.features)], want.features, atol=1e-6)


def test_padded_inputs_are_the_cpus(stream):
    inputs = (
        PaddedInput(columns=("x", "z-mean", "mask")),
        PaddedInput(columns=("centre_x", "centre_y", "reflectance"), channels_first=True),
        PaddedInput(columns=("count",)),
    )
    config = tiny_config(GRID, encoder=EncoderConfig(layout="padded", inputs=inputs))
    pillars, on_device = both_pillars(stream, config)
    padder = Padder(stream, config, 1)
    padder.enqueue(on_device)
    for got, want in zip(padder.tensors, encoder_inputs(pillars, config), strict=True):
        np.testing.assert_array_equal(stream.download(got)[0, : want.size], want.ravel())


@pytest.mark.parametrize(("dtype", "padded"), [("f2", False), ("f4", False), ("f2", True)])
def test_the_canvas_is_the_cpus_and_keeps_nothing_of_the_last_frame(stream, dtype, padded):
    encoder = EncoderConfig(layout="padded", inputs=(PaddedInput(columns=("x",)),))
    config = tiny_config(GRID, encoder=encoder if padded else EncoderConfig())
    channels = 2 * stream.threads + 3 if padded else 3 if SIMULATED else 48  # over one block
    canvas = DeviceCanvas(stream, config, 1, channels, dtype)
    for seed in range(2):
        pillars, on_device = both_pillars(stream, config, seed)
        rows = len(pillars.cells if padded else pillars.features)
        encoded = np.random.default_rng(seed).normal(size=(rows, channels)).astype(dtype)
        canvas.enqueue(on_device, stream.constant(encoded[None]))
        want = Canvas(config, channels).draw(pillars, encoded.astype("f4"))
        np.testing.assert_array_equal(stream.download(canvas.image).reshape(want.shape), want)


@pytest.mark.parametrize(
    ("dtype", "min_pillars", "sections"),
    [
        ("f2", 0, {}),
        ("f4", 0, {"selection": SelectionConfig(max_candidates=37, max_boxes=5, nms_iou=0.3)}),
        ("f4", 0, {"selection": SelectionConfig(per_class=True)}),
        ("f2", 2, {"head": HeadConfig(convention="wlh_clockwise", direction_rule="sign")}),
    ],
)
def test_boxes_are_the_cpus_ties_and_faults_included(stream, dtype, min_pillars, sections):
    anchors = tiny_config(GRID).anchors.model_copy(update={"min_pillars": min_pillars})
    config = tiny_config(GRID, anchors=anchors, **sections)
    pillars, on_device = both_pillars(stream, config)
    scratch, classes = Borrowed(stream), config.head_channels["cls"]
    selector = device_selector(stream, scratch, config)
    for seed in range(2):
        scratch.spoil()
        rng = np.random.default_rng(seed)
        head = rng.normal(0, 0.5, (*config.head_shape, sum(config.head_channels.values())))
        head[..., :classes] = np.round(head[..., :classes] * 8 - 4)  # many equal scores
        head[0, 0, 0], head[0, 0, classes], head[1, 1, 0] = 20, np.inf, np.nan
        head = head.astype(dtype)
        flat = stream.constant(head.reshape(1, -1, head.shape[2]))
        selector.enqueue(flat, on_device.cells, on_device.occupied)
        stream.wait()
        want = BoxSelector(config, 0.5)(head.astype("f4"), pillars.cells)
        assert len(want) > 2
        found, occupied = selector.read(0)
        assert occupied == pillars.occupied
        assert found.labels == [config.classes[int(label)] for label in want[:, 8]]
        np.testing.assert_allclose(np.c_[found.boxes, found.scores], want[:, :8], atol=1e-5)


def multi_head_config():
    multi = MultiHead(heads=((1, 1), (1, 1)), class_candidates=10)
    changes = {"multi_head": multi, "cos_sin": True, "velocities": True}
    return tiny_config(
        GRID,
        anchors=tiny_config(GRID).anchors.model_copy(update=changes),
        head=HeadConfig(outputs=("cls", "box")),
        selection=SelectionConfig(per_class=True, group_boxes=3, nms_iou=0.3),
    )


@pytest.mark.parametrize("in_order", [True, False])
def test_a_dynamic_encoders_canvas_is_the_cpus_however_crowded_its_pillars(stream, in_order):
    config, scan = tiny_config(DYNAMIC), random_scan(GRID, 200 if SIMULATED else POINTS)
    scan[3::2, :2], scan[6::5, :2] = (1.01, 1.01), (2.01, -1.01)
    want = make_pillars(scan, Grid.of(config))
    assert want.counts.max() > 64
    preprocessor = Preprocessor(stream, stream.zeros, config, 1, len(scan))
    on_device = preprocess(stream, preprocessor, [scan], in_order=in_order)
    features = stream.download(on_device.features)
    if in_order:
        np.testing.assert_array_equal(features[0, : len(want.features)], want.features)
    # Every value is below the empty slot's zero, and each row is the maximum in one channel or so.
    channels = 5 if SIMULATED else 96
    mixing = np.random.default_rng(0).integers(10, size=channels)
    encoded = [-np.abs(rows[..., mixing]).astype("f2") for rows in (features, want.features)]
    canvas = DeviceCanvas(stream, config, 1, channels, "f2")
    canvas.enqueue(on_device, stream.constant(np.ascontiguousarray(encoded[0])))
    drawn = Canvas(config, channels).draw(want, np.ascontiguousarray(encoded[1], "f4"))
    np.testing.assert_array_equal(stream.download(canvas.image).reshape(drawn.shape), drawn)


@pytest.mark.parametrize(
    ("dtype", "config"),
    [
        ("f2", centre_config(GRID, group_candidates=15, range=(1, -9, -0.5, 99, 9, 9))),
        ("f4", centre_config(GRID, False, {"group_boxes": 4, "nms_radii": (0.7, 1.5)})),
        ("f2", centre_config(GRID, best_class=True, min_yaw_norms=(0.5, 0.3, 0))),
        ("f4", multi_head_config()),
    ],
    ids=["centres", "circles", "best-class", "multi-head"],
)
def test_a_grouped_heads_boxes_are_the_cpus_in_each_frame(stream, dtype, config):
    scratch, logits = Borrowed(stream), config.head_channels["cls"]
    selector = device_selector(stream, scratch, config, 2)
    occupied = stream.constant(np.ones(2, np.int32))
    for seed in range(2 if dtype == "f2" else 1):
        scratch.spoil()
        shape = (2, *config.head_shape, sum(config.head_channels.values()))
        heads = np.random.default_rng(seed).normal(0, 0.5, shape)
        heads[..., :logits] = np.round(heads[..., :logits] * 8 - 2)  # many equal scores
        heads[0, 0, 0, 0], heads[0, 0, 0, logits], heads[1, 1, 1, 0] = 20, np.inf, np.nan
        heads = heads.astype(dtype)
        selector.enqueue(stream.constant(heads.reshape(2, -1, shape[3])), None, occupied)
        stream.wait()
        for frame, head in enumerate(heads):
            want = BoxSelector(config, 0.5)(head.astype("f4"), np.zeros(1))
            found, _ = selector.read(frame)
            assert len(want) > 4
            assert found.labels == [config.classes[int(label)] for label in want[:, 8]]
            np.testing.assert_allclose(np.c_[found.boxes, found.scores], want[:, :8], atol=1e-5)
            if config.detection_head.velocities:
                np.testing.assert_array_equal(found.velocities, want[:, 11:])
            else:
                assert found.velocities is None
