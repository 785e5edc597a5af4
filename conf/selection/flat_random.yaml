_target_: gpubof.FlatRandom
like: null  # the rule whose share of the training points is kept; null is IKS
