"""Settings from an OpenPCDet YAML."""

import math
from pathlib import Path
from typing import Any

from pointpillars_trt.convert.families import unsupported
from pointpillars_trt.convert.settings import Values
from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.files import read_yaml


def read_config(path: Path) -> Values:
    config = read_yaml(path)
    if not isinstance(config, dict) or "MODEL" not in config:
        raise PointPillarsError(f"{path} is not an OpenPCDet model config: it has no MODEL")
    model = config["MODEL"]
    return {
        "classes": config["CLASS_NAMES"],
        **_data(config["DATA_CONFIG"], path),
        **_network(model),
        **_anchors(model["DENSE_HEAD"]["ANCHOR_GENERATOR_CONFIG"]),
        **_selection(model.get("POST_PROCESSING", {}).get("NMS_CONFIG", {})),
    }


def _data(own: Any, path: Path) -> Values:
    # The base is named from OpenPCDet's tools folder, which is above the config.
    base = Path(own.get("_BASE_CONFIG_", ""))
    places = [*(folder / base for folder in path.resolve().parents), base, path.parent / base.name]
    found = next((place for place in places if place.is_file()), None)
    data = {**(read_yaml(found) if found else {}), **own}
    if base.name and not found and not {"POINT_CLOUD_RANGE", "DATA_PROCESSOR"} <= set(data):
        raise PointPillarsError(f"{path} takes its grid from {base}; put that file beside it")

    voxels = {key: value for step in data["DATA_PROCESSOR"] for key, value in step.items()}
    values = {
        "range": data["POINT_CLOUD_RANGE"],
        "pillar_size": voxels["VOXEL_SIZE"],
        "max_points": voxels["MAX_POINTS_PER_VOXEL"],
        "max_pillars": voxels["MAX_NUMBER_OF_VOXELS"]["test"],
    }
    if used := data.get("POINT_FEATURE_ENCODING", {}).get("used_feature_list"):
        values["point_features"] = len(used)
    if top := REFLECTANCE.get(data.get("DATASET", "")):
        values["max_reflectance"] = top
    return values


# The top of the reflectance scale as each loader hands it to the network.
REFLECTANCE = {"KittiDataset": 1, "WaymoDataset": 1, "NuScenesDataset": 255}


def _network(model: Any) -> Values:
    encoder, backbone, head = model["VFE"], model["BACKBONE_2D"], model["DENSE_HEAD"]
    for part, name in ((head, "AnchorHeadSingle"), (encoder, "PillarVFE")):
        if part.get("NAME", name) != name:
            raise unsupported(f"{part['NAME']} in place of {name}")
    if encoder.get("WITH_DISTANCE"):
        raise unsupported("the distance feature (WITH_DISTANCE)")
    coder = head.get("TARGET_ASSIGNER_CONFIG", {}).get("BOX_CODER", "ResidualCoder")
    if coder != "ResidualCoder":
        raise unsupported(f"the box coder {coder}")
    return {
        "coordinates": "absolute" if encoder.get("USE_ABSLOTE_XYZ", True) else "none",
        "strides": backbone["LAYER_STRIDES"],
        "plain_neck": backbone.get("USE_CONV_FOR_NO_STRIDE", False),
        "direction_offset": head["DIR_OFFSET"] - math.pi * head.get("DIR_LIMIT_OFFSET", 0),
    }


def _anchors(groups: Any) -> Values:
    layouts = {(tuple(g["anchor_rotations"]), g.get("align_center", False)) for g in groups}
    if len(layouts) > 1 or any(len(group["anchor_bottom_heights"]) != 1 for group in groups):
        raise unsupported("anchors at several heights, or rotations that differ between classes")
    rotations, centred = layouts.pop()
    return {
        "anchors": [(*s, *g["anchor_bottom_heights"]) for g in groups for s in g["anchor_sizes"]],
        "rotations": rotations,
        "anchor_spacing": "centres" if centred else "corners",
    }


def _selection(nms: Any) -> Values:
    keys = {
        "MULTI_CLASSES_NMS": "per_class",
        "NMS_THRESH": "nms_iou",
        "NMS_PRE_MAXSIZE": "max_candidates",
        "NMS_POST_MAXSIZE": "max_boxes",
    }
    return {ours: nms[theirs] for theirs, ours in keys.items() if theirs in nms}
