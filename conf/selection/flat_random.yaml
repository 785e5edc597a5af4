_target_: gpubof.FlatRandom
like: null  # keep the fraction of points that this rule keeps on average; null is IKS
