_target_: gpubof.Random
keep: 0.1  # the fraction of each image's points to keep
like: null  # a rule; if given, keep as many points in each image as that rule would
