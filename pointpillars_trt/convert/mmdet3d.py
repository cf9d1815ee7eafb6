"""Settings from an mmdetection3d config. It is Python, which is parsed here and never executed."""

import ast
import math
from typing import Any

import numpy as np

from pointpillars_trt.convert.families import unsupported
from pointpillars_trt.convert.settings import Values
from pointpillars_trt.errors import PointPillarsError

# The top of the reflectance scale as each loader hands it to the network.
REFLECTANCE = {"KittiDataset": 1, "NuScenesDataset": 255}


def stored_settings(meta: Values) -> Values:
    """From a checkpoint's metadata. The 1.0 release candidates used the second name of each."""
    text = meta.get("cfg") or meta.get("config")
    classes = (meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES")
    values = parse_config(text) if isinstance(text, str) else {}
    return {**values, **({"classes": classes} if classes else {})}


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
    values = {
        "range": voxels["point_cloud_range"],
        "pillar_size": voxels["voxel_size"],
        "max_points": voxels["max_num_points"],
        "max_pillars": np.ravel(voxels["max_voxels"])[-1].item(),  # training's, then testing's
        **_encoder(model["voxel_encoder"], voxels),
        **_backbone(model),
        **_head(model["bbox_head"], voxels["point_cloud_range"]),
        **_selection(model.get("test_cfg") or {}),
        "classes": config.get("class_names"),
        "max_reflectance": REFLECTANCE.get(config.get("dataset_type", "")),
    }
    return {key: value for key, value in values.items() if value is not None}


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
    usual = {"with_cluster_center": True, "with_voxel_center": True, "with_distance": False}
    defaults = {"with_cluster_center": pillar_net, "with_voxel_center": pillar_net}
    for key, value in {**usual, "mode": "max"}.items():
        if encoder.get(key, defaults.get(key, value)) != value:
            raise unsupported(f"an encoder whose {key} is not {value}")
    # The encoder has its own copy of the geometry, which configs often leave at its default.
    size = np.array(encoder.get("voxel_size", (0.2, 0.2, 4)), float)
    centre = np.array(encoder.get("point_cloud_range", (0, -40, -3))[:3]) + size / 2
    shift = centre - voxels["point_cloud_range"][:3] - np.array(voxels["voxel_size"]) / 2
    if not np.allclose([*size[:2], shift[2]], [*voxels["voxel_size"][:2], 0], atol=1e-6):
        raise unsupported("an encoder whose voxel_size or z range is not that of its voxel_layer")
    return {
        "point_features": encoder.get("in_channels", 4),
        "coordinates": "relative" if pillar_net and encoder.get("legacy", True) else "absolute",
        "centre_shift": shift[:2].round(6).tolist(),
    }


def _backbone(model: Values) -> Values:
    _kind(model["backbone"], "SECOND")
    _kind(model["neck"], "SECONDFPN")
    norms = (model[part].get("norm_cfg") for part in ("voxel_encoder", "backbone", "neck"))
    return {
        "strides": model["backbone"].get("layer_strides"),
        "plain_neck": model["neck"].get("use_conv_for_no_stride", False),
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


def _selection(test: Values) -> Values:
    test = test.get("pts", test)
    keys = {"nms_thr": "nms_iou", "nms_pre": "max_candidates", "max_num": "max_boxes"}
    return {ours: test[theirs] for theirs, ours in keys.items() if test.get(theirs, -1) >= 0}
