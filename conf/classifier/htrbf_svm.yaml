_target_: gpubof.SVM
kernel: htrbf
C: 10.0
normalise: auto
rho: auto
a: 0.5
b: 1.0
max_steps: 1000000
class_weight: null  # or balanced
