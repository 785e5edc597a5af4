# Choose these settings by cross-validation on the training images.
_target_: gpubof.Tuner
positions: true
mirror: true
weights: true
C: true
folds: 5
images: 4000  # the most training images that the choices are made on
