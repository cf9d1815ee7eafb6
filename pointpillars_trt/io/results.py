"""Detections as JSON."""

from typing import Any

from pointpillars_trt.records import Detections


def frame_record(frame: str, backend: str, precision: str, found: Detections) -> dict[str, Any]:
    """One line of `infer --json`."""
    boxes, scores = found.boxes.astype(float).round(4), found.scores.astype(float).round(4)
    return {
        "frame": frame,
        "backend": backend,
        "precision": precision,
        "detections": [
            {"label": label, "score": score, "center": box[:3], "size": box[3:6], "yaw": box[6]}
            for label, score, box in zip(found.labels, scores.tolist(), boxes.tolist(), strict=True)
        ],
        "timings_ms": {stage: round(ms, 4) for stage, ms in (found.timings_ms or {}).items()},
    }
