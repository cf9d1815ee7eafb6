"""Each training project's arithmetic, written plainly from its conventions, with random weights.

Nothing here uses the importer's tables or the pipeline's kernels, but for the overlap of two boxes.
The conventions are those of mmdetection3d at fe25f7a, zhulf0804/PointPillars at 620e6b0 and
nuTonomy's second.pytorch at 449c7c0, whose own code gives the same boxes on KITTI scans.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pytest

from pointpillars_trt.stages.overlap import bev_iou

torch = pytest.importorskip("torch")
functional = torch.nn.functional

KITTI = {
    "Car": (3.9, 1.6, 1.56, -1.78),
    "Pedestrian": (0.8, 0.6, 1.73, -0.6),
    "Cyclist": (1.76, 0.6, 1.73, -0.6),
}
CLASSES = {
    "openpcdet": ("Car", "Pedestrian", "Cyclist"),
    "mmdet3d": ("Pedestrian", "Cyclist", "Car"),
    "zhulf0804": ("Pedestrian", "Cyclist", "Car"),
    "second": ("Car",),
}
# The encoder and its BatchNorm, block, first index in a block, neck, head, and box layer.
NAMES = {
    "openpcdet": ("vfe.pfn_layers.0.linear", "vfe.pfn_layers.0.norm", "backbone_2d.blocks.{b}", 1,
                  "backbone_2d.deblocks.{b}", "dense_head", "conv_box"),
    "mmdet3d": ("voxel_encoder.pfn_layers.0.linear", "voxel_encoder.pfn_layers.0.norm",
                "backbone.blocks.{b}", 0, "neck.deblocks.{b}", "bbox_head", "conv_reg"),
    "zhulf0804": ("pillar_encoder.conv", "pillar_encoder.bn", "backbone.multi_blocks.{b}", 0,
                  "neck.decoder_blocks.{b}", "head", "conv_reg"),
    "second": ("voxel_feature_extractor.pfn_layers.0.linear",
               "voxel_feature_extractor.pfn_layers.0.norm", "rpn.block{n}", 1, "rpn.deconv{n}",
               "rpn", "conv_box"),
}  # fmt: skip
PFN = "voxel_feature_extractor.pfn_layers.0"


@dataclass
class Trainer:
    """One small network as `family` would save and run it."""

    family: str
    classes: tuple = ()
    range: tuple = (0, -6.4, -3, 15.36, 6.4, 1)
    size: float = 0.32
    max_points: int = 32
    columns: int = 4
    strides: tuple = (2, 2)
    scales: tuple = (1, 2)
    widths: tuple = (8, 12)
    conv3: bool = False
    layers: int = 1
    distance: bool = False
    dynamic: bool = False
    first_centre: tuple | None = None
    overwrite: bool | None = None
    clockwise: bool = False
    centre_axes: int | None = None
    state: dict = field(default_factory=dict)

    def __post_init__(self):
        self.classes = self.classes or CLASSES[self.family]
        self.anchors = [
            KITTI.get(name, (1 + index / 4, 0.7, 1.5, -1.5))
            for index, name in enumerate(self.classes)
        ]
        self.clockwise |= self.family in ("second", "zhulf0804")
        self.centre_axes = self.centre_axes or (2 if self.clockwise else 3)
        if self.overwrite is None:
            self.overwrite = self.family in ("mmdet3d", "zhulf0804")
        self._rng = np.random.default_rng(1)
        self._fill()
        self._fill_head()
        if self.dynamic and self.family == "mmdet3d":  # its layers are a plain Sequential
            numbered = (key.replace(".linear", ".0").replace(".norm", ".1") for key in self.state)
            self.state = dict(zip(numbered, self.state.values(), strict=True))

    def options(self):
        """The geometry, as options of `import`."""
        joined = ",".join(map(str, self.range))
        return ["--range", joined, "--pillar-size", self.size, "--max-points", self.max_points]

    def class_options(self):
        anchors = (["--anchor", ",".join(map(str, anchor))] for anchor in self.anchors)
        return ["--classes", ",".join(self.classes), *(word for pair in anchors for word in pair)]

    def _random(self, key, *shape, scale=1.0, offset=0.0):
        self.state[key] = torch.tensor(self._rng.normal(offset, scale, shape), dtype=torch.float32)

    def _add_norm(self, name, width):
        self._random(f"{name}.weight", width, scale=0.1, offset=1)
        self._random(f"{name}.bias", width, scale=0.03)
        self._random(f"{name}.running_mean", width, scale=0.03)
        self._random(f"{name}.running_var", width, scale=0.1, offset=1)
        self.state[f"{name}.num_batches_tracked"] = torch.tensor(7)

    def _stages(self):
        """Each block's layers as convolution, BatchNorm and stride; then its neck's name."""
        _, _, block, first, neck, *_ = NAMES[self.family]
        for b, stride in enumerate(self.strides):
            name, places = block.format(b=b, n=b + 1), range(first, first + 3 * (b + 2), 3)
            layers = [(f"{name}.{i}", f"{name}.{i + 1}", stride if i < 3 else 1) for i in places]
            yield layers, neck.format(b=b, n=b + 1)

    def _fill(self):
        encoder, norm, *_ = NAMES[self.family]
        features = self.columns + 3 + self.centre_axes + self.distance
        self._random(f"{encoder}.weight", 8, features, *[1] * (self.family == "zhulf0804"))
        self.state[f"{encoder}.weight"][:, :2] *= 1 if self.overwrite else 0.1
        self._add_norm(norm, 8)
        self.state[f"{norm}.bias"] *= 20  # so that empty slots win some maxima
        if self.distance:
            self.state[f"{encoder}.weight"][:, -1] *= 0.1
        if self.layers == 2:
            self._random(f"{encoder.replace('.0.', '.1.')}.weight", 8, 16, scale=0.3)
            self._add_norm(norm.replace(".0.", ".1."), 8)
        if self.conv3:
            self._random(f"{PFN}.conv1.weight", 8, features, 1, 1, scale=0.3)
            self._random(f"{PFN}.conv1.bias", 8, scale=0.3)
            self._random(f"{PFN}.conv3.weight", 8, 8, 1, (self.max_points + 2) // 3, scale=0.1)
            self._random(f"{PFN}.conv3.bias", 8, scale=0.1)
        before = 8
        for (layers, neck), width, scale in zip(
            self._stages(), self.widths, self.scales, strict=True
        ):
            for conv, norm, _ in layers:
                self._random(f"{conv}.weight", width, before, 3, 3, scale=0.45 / before**0.5)
                self._add_norm(norm, width)
                before = width
            kernel, sides = (scale, (width, 8)) if scale >= 1 else (round(1 / scale), (8, width))
            self._random(f"{neck}.0.weight", *sides, kernel, kernel, scale=0.4)
            self._add_norm(f"{neck}.1", 8)

    def _fill_head(self):
        anchors = 2 * len(self.anchors)
        for name, width, scale in zip(
            self.heads, (len(self.classes), 7, 2), (0.3, 0.03, 0.3), strict=True
        ):
            self._random(f"{name}.weight", anchors * width, 8 * len(self.widths), 1, 1, scale=scale)
            self._random(f"{name}.bias", anchors * width, scale=0.1)

    @cached_property
    def heads(self):
        *_, head, box = NAMES[self.family]
        return [f"{head}.{name}" for name in ("conv_cls", box, "conv_dir_cls")]

    def tune(self, points, passing=60):
        """Move the class bias so that about this many scores reach 0.3, and none is close to it.

        That is below every family's limit on candidates.
        """
        logits = np.sort(self.forward(points)[0], axis=None)[::-1]
        last = passing + np.argmax(-np.diff(logits[passing : passing + 20]))
        self.state[f"{self.heads[0]}.bias"] += np.log(0.3 / 0.7) - logits[last : last + 2].mean()

    def pillars(self, points):
        """Each occupied (row, column) with its first points, in order of appearance."""
        low, high = np.float32(self.range[:3]), np.float32(self.range[3:])
        size = np.float32([self.size, self.size, high[2] - low[2]])
        counts, found = np.round((high - low) / size), {}
        cells = np.floor((points[:, :3] - low) / size)
        cells[:, 2] *= not (self.dynamic and self.family == "openpcdet")
        inside = ((cells >= 0) & (cells < counts)).all(1)
        for index, (column, row, _) in zip(
            np.flatnonzero(inside), cells[inside].astype(int).tolist(), strict=True
        ):
            found.setdefault((row, column), []).append(index)
        most = None if self.dynamic else self.max_points
        kept = {cell: points[members[:most], : self.columns] for cell, members in found.items()}
        return kept, (int(counts[1]), int(counts[0]))

    def decorated(self, pillars):
        origin = self.first_centre or np.add(self.range[:2], self.size / 2)
        axes, counts = self.centre_axes, np.array(list(map(len, pillars.values())))
        points, starts = np.vstack(list(pillars.values())), counts.cumsum() - counts
        means = np.add.reduceat(points[:, :3], starts) / counts[:, None]
        middles = np.full(len(pillars), np.mean(self.range[2::3]))
        centres = np.c_[origin + self.size * np.array(list(pillars))[:, ::-1], middles]
        offsets, own = (points[:, :3] - centres.repeat(counts, 0))[:, :axes], points.copy()
        if self.overwrite:
            own[:, :axes] = offsets
        features = np.hstack([own, points[:, :3] - means.repeat(counts, 0), offsets])
        if self.distance:
            features = np.c_[features, np.linalg.norm(own[:, :3], axis=1)]
        # A dynamic encoder has no empty slots. Repeats of a point change no maximum.
        slots = np.arange(counts.max() if self.dynamic else self.max_points)
        rows = features[starts[:, None] + np.minimum(slots, counts[:, None] - 1)]
        if not self.dynamic:
            rows[slots >= counts[:, None]] = 0
        return torch.tensor(rows, dtype=torch.float32).transpose(1, 2)

    def _rectified(self, values, name):
        parts = ("running_mean", "running_var", "weight", "bias")
        statistics = (self.state[f"{name}.{part}"] for part in parts)
        return functional.batch_norm(values, *statistics, eps=1e-3).relu()

    def _convolved(self, values, name, **options):
        weight, bias = self.state[f"{name}.weight"], self.state.get(f"{name}.bias")
        return functional.conv2d(values, weight, bias, **options)

    def _encoder_layer(self, values, index):
        names = [name.replace(".0.", f".{index}.") for name in NAMES[self.family][:2]]
        if self.dynamic and self.family == "mmdet3d":
            names = [name.replace(".linear", ".0").replace(".norm", ".1") for name in names]
        return self._rectified(self.state[f"{names[0]}.weight"].flatten(1) @ values, names[1])

    def blocks(self, points):
        pillars, shape = self.pillars(points)
        slots, norm = self.decorated(pillars), NAMES[self.family][1]
        if self.conv3:
            lifted = self._rectified(self._convolved(slots[:, :, None], f"{PFN}.conv1"), norm)
            encoded = self._convolved(lifted, f"{PFN}.conv3", dilation=(1, 3))[:, :, 0, 0]
        else:
            lifted = self._encoder_layer(slots, 0)
            if self.layers == 2:
                pooled = lifted.amax(2, keepdim=True).expand_as(lifted)
                lifted = self._encoder_layer(torch.cat([lifted, pooled], 1), 1)
            encoded = lifted.amax(2)
        image = torch.zeros(1, 8, *shape)
        rows, columns = np.array(list(pillars)).T
        image[0, :, rows, columns] = encoded.T
        for layers, _ in self._stages():
            for conv, norm, stride in layers:
                image = self._convolved(image, conv, stride=stride, padding=1)
                image = self._rectified(image, norm)
            yield image

    def necks(self, points):
        branches, stages = [], zip(self._stages(), self.scales, self.blocks(points), strict=True)
        for (_, neck), scale, image in stages:
            if scale >= 1:
                weight = self.state[f"{neck}.0.weight"]
                resized = functional.conv_transpose2d(image, weight, stride=scale)
            else:
                resized = self._convolved(image, f"{neck}.0", stride=round(1 / scale))
            branches.append(self._rectified(resized, f"{neck}.1"))
        return torch.cat(branches, 1)

    def forward(self, points):
        """The three heads, as [rows, columns, anchors, values]."""
        necks = self.necks(points)
        maps = (self._convolved(necks, name)[0] for name in self.heads)
        return [m.permute(1, 2, 0).unflatten(2, (2 * len(self.anchors), -1)).numpy() for m in maps]

    def detect(self, points):
        """Rows of box and score in this project's frame, and labels."""
        logits, residuals, directions = self.forward(points)
        scores, per_class = 1 / (1 + np.exp(-logits)), self.family in ("mmdet3d", "zhulf0804")
        best = scores.max(-1, keepdims=True)
        passing = (scores >= 0.3) & (per_class | (scores == best))
        cells, rows, labels = np.array(list(self.pillars(points)[0])), [], []
        for *place, label in sorted(np.argwhere(passing), key=lambda at: -scores[tuple(at)]):
            anchor, at = self._anchor(*place, logits.shape), tuple(place)
            if self.family == "second" and self._pillars_under(anchor, cells) <= 1:
                continue
            box = self._decoded(anchor, residuals[at], directions[at].argmax())
            name = self.classes[label]
            rivals = (r for r, n in zip(rows, labels, strict=True) if n == name or not per_class)
            if all(bev_iou(_footprint(rival), _footprint(box)) <= 0.01 for rival in rivals):
                rows.append([*box, scores[at][label]])
                labels.append(name)
        limit = 50 if per_class else None  # the other families' limits are never reached here
        return np.reshape(rows, (-1, 8))[:limit], labels[:limit]

    def _anchor(self, row, column, index, shape):
        """x, y, centre z, the three sizes in the family's order, and the rotation."""
        (x0, y0, _, x1, y1, _), (rows, columns) = self.range, shape[:2]
        if self.family == "openpcdet":
            x, y = np.linspace(x0, x1, columns)[column], np.linspace(y0, y1, rows)[row]
        else:
            x, y = x0 + (column + 0.5) * (x1 - x0) / columns, y0 + (row + 0.5) * (y1 - y0) / rows
        length, width, height, bottom = self.anchors[index // 2]
        sizes = (width, length) if self.clockwise else (length, width)
        return x, y, bottom + height / 2, *sizes, height, (0, 1.57)[index % 2]

    def _pillars_under(self, anchor, cells):
        half = np.array(anchor[3:5][:: -1 if anchor[6] else 1]) / 2
        edges = anchor[:2] + np.array([-half, half])
        low, high = np.floor((edges - self.range[:2]) / self.size)[:, ::-1]
        return ((cells > low.clip(0)) & (cells <= high)).all(1).sum()

    def _decoded(self, anchor, residual, direction):
        diagonal = np.hypot(*anchor[3:5])
        centre = anchor[:3] + residual[:3] * np.array([diagonal, diagonal, anchor[5]])
        sizes, angle = anchor[3:6] * np.exp(residual[3:6]), anchor[6] + residual[6]
        angle = self._directed(angle, direction)
        if self.clockwise:
            return [*centre, *sizes[[1, 0, 2]], -angle - np.pi / 2]
        return [*centre, *sizes, angle]

    def _directed(self, angle, direction):
        return {
            "second": angle + np.pi * ((angle > 0) != direction),
            "openpcdet": (angle - 0.78539) % np.pi + 0.78539 + np.pi * direction,
            "mmdet3d": (angle + np.pi / 2) % np.pi - np.pi / 2 + np.pi * direction,
            "zhulf0804": angle % np.pi - np.pi * direction,
        }[self.family]


def _footprint(box):
    return box[0], box[1], box[3], box[4], np.cos(box[6]), np.sin(box[6])
