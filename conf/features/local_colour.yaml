_target_: gpubof.LocalColour
step: 4  # the distance between descriptors, in pixels
cell: 4  # the width in pixels of each of a descriptor's 4 x 4 cells
scales: [1.0, 0.5, 0.25]  # the image is resized by each of these factors, and described at each size
