_target_: gpubof.SVM
kernel: linear
C: 10.0
normalise: auto
solver: auto
max_steps: 1000000
max_primal_steps: 1000
class_weight: null  # or balanced
