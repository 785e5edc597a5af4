_target_: gpubof.DenseSIFT
step: 4  # the distance between descriptors, in pixels
cell: 8  # the width in pixels of each of a descriptor's 4 x 4 cells
overlap: false  # whether neighbouring cells overlap, as in Lowe's SIFT
root: true  # whether to use RootSIFT
scales: [1.0]  # the image is resized by each of these factors, and described at each size
colour: null  # null describes the grey picture; or opponent, chroma or rgb
invariance: null  # polarity ignores the sign of the contrast; rotation ignores quarter turns and flips
