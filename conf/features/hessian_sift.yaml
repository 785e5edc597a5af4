_target_: gpubof.HessianSIFT
upright: true
max_points: 500
colour: null  # grey; or opponent, chroma or rgb
prefer_large: false
