_target_: gpubof.SVM
kernel: linear
C: 10.0  # the cost of a training error; auto chooses it by cross-validation
normalise: auto
solver: auto  # or dual, or primal
max_steps: 1000000
max_primal_steps: 1000
class_weight: null  # balanced gives every class the same total weight; null weights images equally
