# For `--init open`: it goes on with simulated scans and KITTI.
classes: [Car, Truck, Pedestrian, Cyclist]
aliases: {Van: Car}
lookalikes: {Tram: Truck, Person_sitting: Pedestrian}
simulation: {share: 0.6}
augmentation:
  {rotation: 6.283, height: 0.25, tilt: 0.02, scale: 0.08, object_scale: 0.1, object_range: 0.2,
   half_beams: 0, other_beams: 0.75, groups: 8, singles: {Car: 5, Truck: 2, Pedestrian: 10, Cyclist: 2}}
loss:
  box_weight: {Truck: 0.5}  # it has twice a car's cells
  full_overlap: {Car: 0.85, Truck: 0.75, Pedestrian: 0.6, Cyclist: 0.7}
optimisation: {method: muon, batch: 32, weight_decay: 0.02, reuse: 5, points: 1, compile: true}
