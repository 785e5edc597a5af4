_target_: gpubof.Strongest
keep: 0.1  # the fraction of each image's points to keep
