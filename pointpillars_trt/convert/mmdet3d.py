"""Settings from an mmdetection3d config. It is Python, which is parsed here and never executed."""

import ast
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from pointpillars_trt.convert.families import unsupported
from pointpillars_trt.convert.settings import MAX_REFLECTANCE, Values, renamed
from pointpillars_trt.errors import PointPillarsError


def stored_settings(meta: Values) -> Values:
    """From a checkpoint's metadata. The 1.0 release candidates used the second name of each."""
    text = meta.get("cfg") or meta.get("config")
    classes = (meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES")
    values = parse_config(text) if isinstance(text, str) else {}
    return {**values, **({"classes": classes} if classes else {})}


def layer_settings(keys: Iterable[str]) -> Values:
    """What the layers' names say: HardVFE, unlike PillarFeatureNet, never overwrites x, y and z."""
    return {"coordinates": "absolute"} if any("vfe_layers" in key for key in keys) else {}


def refuse_old(width: int, settings: Values) -> None:
    """The offset from a pillar's centre gained its z with the conventions of version 1.0."""
    if width == settings.get("point_features", 4) + 5:
        raise unsupported(
            f"the {width}-feature encoder of an old mmdetection3d (before 1.0), whose boxes "
            "follow other conventions; use a checkpoint trained with 1.x"
        )


def parse_config(text: str) -> Values:
    config: dict[str, Any] = {}
    for statement in ast.parse(text).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                config[name] = _literal(value, config)
    if "_base_" in config:
        raise PointPillarsError(
            "this config inherits from others (_base_); give the complete one that training "
            "wrote to its work_dir"
        )
    model = {key.removeprefix("pts_"): value for key, value in config["model"].items()}
    voxels = model.get("voxel_layer") or model["data_preprocessor"]["voxel_layer"]
    test = model.get("test_cfg") or {}
    return {
        "range": voxels["point_cloud_range"],
        "pillar_size": voxels["voxel_size"],
        "max_points": voxels["max_num_points"],
        "max_pillars": np.ravel(voxels["max_voxels"])[-1].item(),  # training's, then testing's
        **_encoder(model["voxel_encoder"], voxels),
        **_backbone(model),
        **_head(model["bbox_head"], voxels["point_cloud_range"]),
        **renamed(
            test.get("pts", test), nms_iou="nms_thr", max_candidates="nms_pre", max_boxes="max_num"
        ),
        **renamed(config, classes="class_names"),
        **renamed(config.get("metainfo", {}), classes="classes"),
        **renamed(MAX_REFLECTANCE, max_reflectance=config.get("dataset_type", "")),
    }


def _literal(node: ast.expr, names: Values) -> Any:
    """The value of plain data. Anything else stays as its text, and fails only if it is needed."""
    match node:
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item, names) for item in items]
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: _literal(keyword.value, names) for keyword in keywords}
        case ast.Call(func=ast.Name(id="dict"), args=[mapping], keywords=[]):
            return _literal(mapping, names)
        case ast.Dict(keys=keys, values=items):
            pairs = zip(keys, items, strict=True)
            return {str(_literal(key, names)): _literal(item, names) for key, item in pairs if key}
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)


def _kind(part: Values, *known: str) -> str:
    kind = part.get("type", known[0]).rpartition(".")[2]
    if kind not in known:
        raise unsupported(f"{kind} in place of {' or '.join(known)}")
    return str(kind)


def _encoder(encoder: Values, voxels: Values) -> Values:
    pillar_net = _kind(encoder, "PillarFeatureNet", "HardVFE") == "PillarFeatureNet"
    offsets = (encoder.get(f"with_{key}_center", pillar_net) for key in ("cluster", "voxel"))
    if not all(offsets) or encoder.get("with_distance") or encoder.get("mode", "max") != "max":
        raise unsupported(
            "an encoder with the distance feature (with_distance), without both kinds of offset, "
            "or whose mode is not max"
        )
    # The encoder has its own copy of the geometry, which configs often leave at its default.
    size = np.array(encoder.get("voxel_size", (0.2, 0.2, 4)), float)
    centre = np.array(encoder.get("point_cloud_range", (0, -40, -3))[:3]) + size / 2
    shift = centre - voxels["point_cloud_range"][:3] - np.array(voxels["voxel_size"]) / 2
    if not np.allclose([*size[:2], shift[2]], [*voxels["voxel_size"][:2], 0], atol=1e-6):
        raise unsupported("an encoder whose voxel_size or z range is not that of its voxel_layer")
    return {
        "point_features": encoder.get("in_channels", 4),
        "coordinates": "relative" if pillar_net and encoder.get("legacy", True) else "absolute",
        "first_centre": centre[:2].round(9).tolist() if shift.round(6).any() else None,
    }


def _backbone(model: Values) -> Values:
    parts = [model.get(key, {}) for key in ("voxel_encoder", "backbone", "neck")]
    _kind(parts[1], "SECOND")
    _kind(parts[2], "SECONDFPN")
    norms = (part.get("norm_cfg") for part in parts)
    return {
        **renamed(parts[1], strides="layer_strides"),
        **renamed(parts[2], plain_neck="use_conv_for_no_stride"),
        "eps": [norm.get("eps", 1e-5) if norm else 1e-3 for norm in norms],
    }


def _head(head: Values, grid_range: list[float]) -> Values:
    _kind(head, "Anchor3DHead", "FreeAnchor3DHead")
    anchors = head["anchor_generator"]
    kind = _kind(anchors, "AlignedAnchor3DRangeGenerator", "Anchor3DRangeGenerator")
    ranges, sizes = np.array(anchors["ranges"], float), anchors.get("sizes", [[3.9, 1.6, 1.56]])
    areas = ranges[:, [0, 1, 3, 4]]
    if np.ptp(areas, axis=0).any() or anchors.get("align_corner"):
        raise unsupported("anchors aligned to corners, or areas that differ between classes")
    aligned = kind.startswith("Aligned")
    bottoms = np.broadcast_to(ranges[:, [2, 5]].mean(1) if aligned else ranges[:, 2], len(sizes))
    limit = head.get("dir_limit_offset", 0)
    return {
        "anchors": np.column_stack([sizes, bottoms]).tolist(),
        "rotations": anchors.get("rotations", (0, 1.5707963)),
        "anchor_spacing": "centres" if aligned else "corners",
        "anchor_margin": (areas[0] - np.array(grid_range)[[0, 1, 3, 4]]).tolist(),
        "direction_offset": head.get("dir_offset", -math.pi / 2) - math.pi * limit,
    }
