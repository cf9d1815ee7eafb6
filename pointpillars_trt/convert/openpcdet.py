"""Settings from an OpenPCDet YAML."""

import math
from pathlib import Path
from typing import Any

from pointpillars_trt.convert.families import OPENPCDET, unsupported
from pointpillars_trt.convert.settings import MAX_REFLECTANCE, Values, renamed
from pointpillars_trt.errors import PointPillarsError
from pointpillars_trt.files import read_yaml


def read_config(path: Path) -> Values:
    config = read_yaml(path)
    if not isinstance(config, dict) or "MODEL" not in config:
        raise PointPillarsError(f"{path} is not an OpenPCDet model config: it has no MODEL")
    model = config["MODEL"]
    return {
        **renamed(config, classes="CLASS_NAMES"),
        **_data(config["DATA_CONFIG"], path),
        **_network(model),
        **_anchors(model["DENSE_HEAD"]["ANCHOR_GENERATOR_CONFIG"]),
        **renamed(
            model.get("POST_PROCESSING", {}).get("NMS_CONFIG", {}),
            per_class="MULTI_CLASSES_NMS",
            nms_iou="NMS_THRESH",
            max_candidates="NMS_PRE_MAXSIZE",
            max_boxes="NMS_POST_MAXSIZE",
        ),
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
        **renamed(voxels, pillar_size="VOXEL_SIZE", max_points="MAX_POINTS_PER_VOXEL"),
        **renamed(voxels.get("MAX_NUMBER_OF_VOXELS", {}), max_pillars="test"),
    }
    if used := data.get("POINT_FEATURE_ENCODING", {}).get("used_feature_list"):
        values["point_features"] = len(used)
    return {**values, **renamed(MAX_REFLECTANCE, max_reflectance=data.get("DATASET", ""))}


def _network(model: Any) -> Values:
    encoder, backbone, head = (model.get(key, {}) for key in ("VFE", "BACKBONE_2D", "DENSE_HEAD"))
    for part, name in ((head, "AnchorHeadSingle"), (encoder, "PillarVFE")):
        if part.get("NAME", name) != name:
            raise unsupported(f"{part['NAME']} in place of {name}")
    if encoder.get("WITH_DISTANCE"):
        raise unsupported("the distance feature (WITH_DISTANCE)")
    coder = head.get("TARGET_ASSIGNER_CONFIG", {}).get("BOX_CODER", "ResidualCoder")
    if coder != "ResidualCoder":
        raise unsupported(f"the box coder {coder}")
    offset = head.get("DIR_OFFSET", OPENPCDET.defaults["direction_offset"])
    return {
        "coordinates": "absolute" if encoder.get("USE_ABSLOTE_XYZ", True) else "none",
        "direction_offset": offset - math.pi * head.get("DIR_LIMIT_OFFSET", 0),
        **renamed(backbone, strides="LAYER_STRIDES", plain_neck="USE_CONV_FOR_NO_STRIDE"),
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
