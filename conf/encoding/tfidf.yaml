_target_: gpubof.TfIdf
probes: 8  # how many clusters of words are searched for a point's nearest word; null searches all
