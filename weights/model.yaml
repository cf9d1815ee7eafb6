format_version: 1
licence: 'CC BY-NC-SA 3.0 (trained on KITTI: non-commercial use only)'
classes: [Car, Pedestrian, Cyclist]
grid:
  range: [0.0, -39.68, -3.0, 69.12, 39.68, 1.0]
  pillar_size: [0.16, 0.16, 4.0]
  max_pillars: 40000
  max_points: 32
encoder:
  layout: pointwise
  point_columns: 4
  max_reflectance: 1.0
  inputs: []
  output_channels_first: false
anchors:
  shapes:
  - size: [3.9, 1.6, 1.56]
    z: -0.92
  - size: [0.8, 0.6, 1.73]
    z: -0.83
  - size: [1.76, 0.6, 1.73]
    z: -0.83
  rotations: [0.0, 1.57]
  origin: [0.16, -39.52]
  step: [0.32, 0.32]
  min_pillars: 0
head:
  stride: 2
  outputs: [cls, box, dir]
  channels_first: false
  convention: lwh_counterclockwise
  direction_rule: modulo
  direction_offset: 0.7853981633974483
selection: {score: 0.3, max_candidates: 4096, nms_iou: 0.2, per_class: false, max_boxes: 500}
