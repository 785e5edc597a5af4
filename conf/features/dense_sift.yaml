_target_: gpubof.DenseSIFT
step: 4
cell: 8
overlap: false
root: true
scales: [1.0]  # the image is resized by each of these factors, and described at each size
colour: null  # grey; or opponent, chroma or rgb
invariance: null  # or polarity, or rotation (by quarter turns)
