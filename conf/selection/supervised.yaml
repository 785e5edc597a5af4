_target_: gpubof.Supervised
keep: 0.1  # the fraction of each image's points to keep
words: 64  # the size of the small vocabulary that scores the points
