_target_: gpubof.SVM
kernel: intersection
C: 10.0  # the cost of a training error; auto chooses it by cross-validation
normalise: auto
max_steps: 1000000
class_weight: null  # balanced gives every class the same total weight; null weights images equally
