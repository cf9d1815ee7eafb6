"""The pipeline of a server that `pointpillars serve` started."""

import warnings
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import onnx

from pointpillars_trt.engines.base import Engine
from pointpillars_trt.engines.remote import Client, RemoteEngine
from pointpillars_trt.errors import BackendUnavailable, PointPillarsError, ScanWarning
from pointpillars_trt.model.folder import Model
from pointpillars_trt.model.identity import identity
from pointpillars_trt.pipeline.base import Options
from pointpillars_trt.pipeline.host import HostPipeline
from pointpillars_trt.pipeline.points import host_points
from pointpillars_trt.records import STAGES, Detections


class RemotePipeline(HostPipeline):
    """`detect` sends the scan and gets the boxes. Stage by stage, only the networks run there.

    Timings are the server's, with two more: "queue", the rest of the scan's time in the server, and
    "network", the rest of the round trip.
    """

    def __init__(self, model: Model, url: str, precision: str | None, options: Options) -> None:
        digest = identity(model)
        self._client = client = Client(url, {"model_sha256": digest})
        server = client.metadata("detector")["parameters"]
        if server["model_sha256"] != digest:
            raise PointPillarsError(
                f"{client.url} holds another model ({server['model_sha256']:.12}) than "
                f"{model.folder or 'this one'} ({digest:.12}); give both ends the same --model"
            )
        if precision not in (None, server["precision"]):
            raise BackendUnavailable(f"{client.url} runs {server['precision']}, not {precision}")

        def engine(graph: onnx.ModelProto) -> Engine:
            return RemoteEngine(client, graph.graph.name)

        # The graphs here only name the networks, so they need no rewriting for the precision.
        super().__init__(model, client.url, "fp32", options, engine, server["device"])
        self.precision, self.make_engine = server["precision"], _no_other_graphs

    def detect(self, scans: Sequence[Any], timed: bool = False) -> list[Detections]:
        with self._turn:
            return [self._ask(scan, timed) for scan in scans]

    def _ask(self, scan: Any, timed: bool) -> Detections:
        start, encoder = perf_counter(), self.model.config.encoder
        arrays, said = self._client.infer(
            "detector",
            {"points": host_points(scan, encoder.point_columns)},
            score=float(self.score),
            reflectance_max=encoder.max_reflectance,  # a pipeline's scans are on the model's scale
        )
        total = 1e3 * (perf_counter() - start)
        for message in said.get("warnings", "").splitlines():
            warnings.warn(message, ScanWarning, stacklevel=2)
        timings = {stage: said[f"{stage}_ms"] for stage in STAGES}
        timings["queue"] = max(said["server_ms"] - sum(timings.values()), 0)
        timings |= {"network": total - said["server_ms"], "total": total}
        labels = arrays["labels"].tolist()
        return Detections(arrays["boxes"], arrays["scores"], labels, timings if timed else None)


def _no_other_graphs(graph: onnx.ModelProto) -> Engine:
    raise PointPillarsError("a server runs only whole networks; use --layers on its own machine")
