_target_: gpubof.Histogram
levels: 2  # the finest level of the spatial pyramid; 0 pools the whole image only
weights: null  # one weight for each pyramid level; null halves it at each coarser level. Lazebnik's are [0.25, 0.25, 0.5]
