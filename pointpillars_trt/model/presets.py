"""The standard KITTI geometry: the stated default of the trainer and the importers."""

from pointpillars_trt.model.config import AnchorConfig, AnchorShape, GridConfig

KITTI_GRID = GridConfig(
    range=(0.0, -39.68, -3.0, 69.12, 39.68, 1.0),
    pillar_size=(0.16, 0.16, 4.0),
    max_pillars=40000,
    max_points=32,
)

KITTI_SHAPES = {
    "Car": AnchorShape(size=(3.9, 1.6, 1.56), z=-1.0),
    "Pedestrian": AnchorShape(size=(0.8, 0.6, 1.73), z=0.265),
    "Cyclist": AnchorShape(size=(1.76, 0.6, 1.73), z=0.265),
}


def centred_anchors(grid: GridConfig, stride: int, shapes: tuple[AnchorShape, ...]) -> AnchorConfig:
    """Anchors at the centre of each cell of a head that is `stride` times coarser than the grid."""
    step_x, step_y = (round(size * stride, 9) for size in grid.pillar_size[:2])
    origin = round(grid.range[0] + step_x / 2, 9), round(grid.range[1] + step_y / 2, 9)
    return AnchorConfig(shapes=shapes, origin=origin, step=(step_x, step_y))
