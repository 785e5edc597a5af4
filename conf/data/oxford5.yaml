# @package _global_
# Airplanes, cars, faces, guitars and motorbikes from the Visual Geometry Group, Oxford.
# The archives have no known checksums, so gpubof does not download them. Pass data.root.
data:
  name: oxford5
split:
  train: 100
  test: 100
