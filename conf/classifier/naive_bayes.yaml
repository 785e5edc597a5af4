_target_: gpubof.NaiveBayes
smoothing: 1.0
class_weight: null  # or balanced
