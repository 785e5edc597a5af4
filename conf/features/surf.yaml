_target_: gpubof.SURF
dimensions: 64  # the length of a descriptor: 64, 128 or 256
upright: true  # false rotates each descriptor to its point's dominant gradient
max_points: 500  # keep this many of each image's strongest points; null keeps all
