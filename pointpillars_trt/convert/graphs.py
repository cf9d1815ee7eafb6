"""Other exporters' ONNX graphs: what their inputs and outputs mean. The graphs run unchanged."""

import json
from dataclasses import dataclass
from typing import Any

import onnx

from pointpillars_trt.convert.families import MMDET3D, OPENPCDET, SECOND, ZHULF, Family, unsupported
from pointpillars_trt.convert.settings import Settings, Values, model_config, point_columns
from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.files import validate
from pointpillars_trt.model.config import ModelConfig
from pointpillars_trt.model.folder import Model
from pointpillars_trt.model.graph import Tensor, attribute, constants_of, inputs_of, outputs_of

# The inputs of the eight-input encoder, in the order in which runtimes bind them.
EIGHT_INPUTS = {
    "pillar_x": "x",
    "pillar_y": "y",
    "pillar_z": "z",
    "pillar_i": "reflectance",
    "num_points_per_pillar": "count",
    "x_sub_shaped": "centre_x",
    "y_sub_shaped": "centre_y",
    "mask": "mask",
}

# The metadata entry of an exported rpn.onnx that holds its model.yaml.
CONFIG_KEY = "pointpillars_trt.config"


@dataclass(frozen=True)
class Pair:
    """An encoder and a backbone."""

    pfe: onnx.ModelProto
    rpn: onnx.ModelProto

    def __post_init__(self) -> None:
        canvas, heads = inputs_of(self.rpn), outputs_of(self.rpn)
        if len(heads) != 3:
            raise unsupported(
                f"{len(heads)} outputs ({_listed(heads)}), as a multi-head or centre-head model "
                "does, in place of class, box and direction maps"
            )
        tensors = [*canvas, *heads]
        if len(canvas) != 1 or any(len(t.shape) != 4 or None in t.shape[1:] for t in tensors):
            raise unsupported(
                f"a backbone whose maps are not of one fixed size: {_listed(tensors)}"
            )
        inputs = inputs_of(self.pfe)
        decorated = len(_sizes(inputs[0])) == 3 and all(len(_sizes(t)) <= 2 for t in inputs[1:])
        if not (self.eight_inputs or (decorated and len(inputs) <= 2)):
            raise unsupported(
                f"an encoder that takes {_listed(inputs)}. The known ones take eight inputs, or "
                "decorated points as [pillars, points, features] with or without a mask"
            )

    @property
    def eight_inputs(self) -> bool:
        return len(inputs_of(self.pfe)) == len(EIGHT_INPUTS)

    @property
    def heads_channels_first(self) -> bool:
        return len({head.shape[2:] for head in outputs_of(self.rpn)}) == 1

    def exported_config(self) -> ModelConfig | None:
        """The description that `export` leaves in a pair."""
        texts = (entry.value for entry in self.rpn.metadata_props if entry.key == CONFIG_KEY)
        text = next(texts, None)
        return None if text is None else validate(ModelConfig, json.loads(text), "rpn.onnx")

    def likely_family(self) -> Family:
        """Two families have nine features, and two put their heads' channels first."""
        if self.eight_inputs:
            return SECOND
        if self._features_read() == 9:
            return ZHULF if self.heads_channels_first else SECOND
        return MMDET3D if self.heads_channels_first else OPENPCDET

    def head_channels(self, family: Family) -> dict[str, int]:
        """By head, in the graph's order. Widths tell the heads apart, but for two classes."""
        axis = 1 if self.heads_channels_first else 3
        widths = [head.shape[axis] or 0 for head in outputs_of(self.rpn)]
        usual = family.outputs
        for order in (usual, OPENPCDET.outputs, SECOND.outputs):
            channels: dict[str, int] = dict(zip(order, widths, strict=True))
            if 2 * channels["box"] == 7 * channels["dir"]:
                return channels
        return dict(zip(usual, widths, strict=True))

    def capacities(self) -> Values:
        """max_pillars and max_points, where the encoder fixes them."""
        sizes = _sizes(inputs_of(self.pfe)[0])
        pairs = zip(
            ("max_pillars", "max_points"),
            sizes[-2:] if self.eight_inputs else sizes[:2],
            strict=False,
        )
        return {name: size for name, size in pairs if size}

    def model(self, family: Family, settings: Settings) -> Model:
        canvas, grid = inputs_of(self.rpn)[0], settings.grid()
        if canvas.shape[2:] != grid.shape:
            raise PointPillarsError(
                f"the backbone takes {canvas}, but the range and pillar size give a grid of "
                f"{list(grid.shape)}; give the training --config, or --range and --pillar-size"
            )
        rows = outputs_of(self.rpn)[0].shape[2 if self.heads_channels_first else 1] or 1
        head = {
            "stride": grid.shape[0] // rows,
            "outputs": tuple(self.head_channels(family)),
            "channels_first": self.heads_channels_first,
        }
        encoder = self._encoder(family, settings, canvas.shape[1])
        return Model(model_config(settings, encoder, head), self.pfe, self.rpn)

    def _encoder(self, family: Family, settings: Settings, channels: int | None) -> Values:
        columns: list[tuple[str, ...]] = [(column,) for column in EIGHT_INPUTS.values()]
        if not self.eight_inputs:
            points, *others = inputs_of(self.pfe)
            features = settings.features(family, self._features_read())
            unread = (_sizes(points)[2] or 0) - len(features)
            extra = [("mask",) if len(_sizes(other)) == 2 else ("count",) for other in others]
            columns = [(*features, *["z-centre"] * unread), *extra]
        return {
            "layout": "padded",
            "point_columns": point_columns(columns[0]),
            "inputs": [{"columns": names} for names in columns],
            "output_channels_first": _sizes(outputs_of(self.pfe)[0])[-1] != channels,
        }

    def _features_read(self) -> int:
        """The width of the first layer. Some encoders take ten columns and slice off the last."""
        constants = constants_of(self.pfe)
        for node in self.pfe.graph.node:
            if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in constants:
                by_rows: Any = node.op_type == "Conv" or attribute(node, "transB", 0)
                return int(constants[node.input[1]].shape[int(by_rows)])
        return _sizes(inputs_of(self.pfe)[0])[2] or 0


def _sizes(tensor: Tensor) -> list[int | None]:
    """Without axes of size one, or a free batch axis before a full set of others."""
    sizes = [size for size in tensor.shape if size != 1]
    return sizes[-3:]


def _listed(tensors: list[Tensor]) -> str:
    return ", ".join(map(str, tensors))
