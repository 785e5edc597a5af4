_target_: gpubof.SVM
kernel: chi2
C: 10.0
normalise: auto
rho: auto
max_steps: 1000000
class_weight: null  # or balanced
