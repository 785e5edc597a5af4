_target_: gpubof.NaiveBayes
smoothing: 1.0
class_weight: null  # balanced gives every class the same total weight; null weights images equally
