_target_: gpubof.Soft
levels: 2  # the finest level of the spatial pyramid; 0 pools the whole image only
weights: null  # one weight for each pyramid level; null weights all levels by 1
pca: null  # reduce descriptors to this many dimensions by PCA; null leaves them as they are
whiten: 0.5  # how much PCA whitens: 0 keeps the axes' variances, and 1 makes them equal
positions: 0.0  # append each point's x and y to its descriptor with this weight; 0 appends nothing
radii: 0.0  # append the log2 of each point's radius with this weight; 0 appends nothing
neighbours: 5  # the number of nearest words that each point votes for
beta: 10.0  # a vote's weight is exp(-beta * squared distance), for unit-length descriptors
