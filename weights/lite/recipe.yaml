# The run that made the lite model. ../README.md has the command.
base: lite
nms_iou: 0.2
augmentation:
  singles: {Car: 9, Pedestrian: 7, Cyclist: 3}
  object_range: 0.2
  half_beams: 0.1
optimisation: {method: muon, batch: 32, rate: 0.004, weight_decay: 0.05, reuse: 4, points: 1}
