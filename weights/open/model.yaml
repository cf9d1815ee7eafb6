format_version: 1
licence: Apache-2.0
classes: [Car, Truck, Pedestrian, Cyclist]
grid:
  range: [-51.2, -51.2, -4.0, 51.2, 51.2, 2.0]
  pillar_size: [0.2, 0.2, 6.0]
  max_pillars: 60000
  max_points: 32
encoder:
  layout: pointwise
  point_columns: 4
  max_reflectance: 1.0
  ignores_reflectance: true
  inputs: []
  output_channels_first: false
centres:
  groups: [4]
  origin: [-51.2, -51.2]
  step: [0.4, 0.4]
  sensor_height: 1.73
  sizes: log
  group_candidates: 4096
head:
  stride: 2
  outputs: [cls, box]
  channels_first: false
selection:
  score: 0.3
  class_scores: {Car: 0.4, Truck: 0.4, Pedestrian: 0.4, Cyclist: 0.45}
  max_candidates: 4096
  nms_iou: 0.1
  per_class: false
  max_boxes: 500
