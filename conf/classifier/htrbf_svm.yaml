_target_: gpubof.SVM
kernel: htrbf
C: 10.0  # the cost of a training error; auto chooses it by cross-validation
normalise: auto
rho: auto
a: 0.5
b: 1.0
max_steps: 1000000
class_weight: null  # balanced gives every class the same total weight; null weights images equally
