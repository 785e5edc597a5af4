_target_: gpubof.HessianSIFT
upright: true  # false rotates each descriptor to its point's dominant gradient
max_points: 500  # keep this many of each image's strongest points; null keeps all
colour: null  # null describes the grey picture; or opponent, chroma or rgb
prefer_large: false  # whether to favour large points, which suits image search
