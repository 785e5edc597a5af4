_target_: gpubof.TfIdf
probes: 8  # the cells of words in which a point looks; null: it is compared with every word
