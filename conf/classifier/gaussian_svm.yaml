_target_: gpubof.SVM
kernel: gaussian
C: 10.0
normalise: auto
sigma: auto
max_steps: 1000000
class_weight: null  # or balanced
