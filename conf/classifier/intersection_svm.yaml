_target_: gpubof.SVM
kernel: intersection
C: 10.0
normalise: auto
max_steps: 1000000
class_weight: null  # or balanced
