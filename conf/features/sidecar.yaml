# Reads the descriptors of cat.jpg from cat.jpg.npz or cat.npz, in the format of precomputed.
_target_: gpubof.Sidecar
suffix: .npz  # the ending of the descriptor files' names
unit: null  # the norm at which a unit-length descriptor is stored; null is 1 for floats and 512 for uint8
