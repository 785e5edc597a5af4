_target_: gpubof.Saliency
model: pca  # or itti_koch
keep: 0.5  # keep the points in this most salient fraction of the image's area
