_target_: gpubof.LocalColour
step: 4
cell: 4
scales: [1.0, 0.5, 0.25]  # the image is resized by each of these factors, and described at each size
