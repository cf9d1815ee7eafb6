# The run that made the lite model. ../README.md has the command.
base: lite
nms_iou: 0.2
architecture: {depths: [2, 3, 5], necks: [32, 64, 96]}
augmentation:
  singles: {Car: 9, Cyclist: 3}
  object_range: 0.1
  half_beams: 0.1
loss:
  # On so coarse a head, a pedestrian has more anchors than a car, and would take half the network.
  box_weight: {Car: 3, Pedestrian: 0.3, Cyclist: 0.5}
  full_overlap: {Pedestrian: 0.8}
optimisation:
  {method: muon, batch: 64, rate: 0.004, weight_decay: 0.02, reuse: 8, points: 1, compile: true}
