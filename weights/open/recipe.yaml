# A model that sees all round, from simulated scans alone.
licence: Apache-2.0
classes: [Car, Truck, Pedestrian, Cyclist]
nms_iou: 0.1
grid: {range: [-51.2, -51.2, -4, 51.2, 51.2, 2], pillar_size: 0.2, max_pillars: 60000}
architecture:
  canvas: 32
  widths: [64, 128, 192]
  depths: [3, 5, 5]
  necks: [64, 64, 64]
  head: centres
  ignores: [reflectance]
simulation: {share: 1}
augmentation: {height: 0.25, tilt: 0.02, scale: 0.06}
loss:
  box_weight: {Truck: 0.5}  # it has twice a car's cells
  full_overlap: {Car: 0.85, Truck: 0.75, Pedestrian: 0.6, Cyclist: 0.7}
optimisation:
  {method: muon, batch: 32, rate: 0.004, weight_decay: 0.06, reuse: 5, points: 1, compile: true}
