# The class folders hold one .npz file for each image, with the arrays descriptors,
# positions (x, y) and size (height, width).
_target_: gpubof.Precomputed
unit: null  # the norm at which a unit-length descriptor is stored; null is 1 for floats and 512 for uint8
