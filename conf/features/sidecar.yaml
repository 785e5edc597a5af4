# For cat.jpg, the descriptors in cat.jpg.npz or cat.npz, which is a file as for precomputed.
_target_: gpubof.Sidecar
suffix: .npz  # how those files' names end
unit: null  # the stored norm of a unit-length descriptor; null: 1 for floats, 512 for uint8
