_target_: gpubof.VLAD
levels: 0  # the finest level of the spatial pyramid; 0 pools the whole image only
weights: null  # one weight for each pyramid level; null halves it at each coarser level
pca: 64  # reduce descriptors to this many dimensions by PCA; null leaves them as they are
whiten: 0.5  # how much PCA whitens: 0 keeps the axes' variances, and 1 makes them equal
positions: 1.5  # append each point's x and y to its descriptor with this weight; 0 appends nothing
radii: 0.0  # append the log2 of each point's radius with this weight; 0 appends nothing
neighbours: 1  # the number of nearest words that each point adds its residuals to
intra: 1.0  # divide each word's sum by this power of its length; 1 gives them all unit length
