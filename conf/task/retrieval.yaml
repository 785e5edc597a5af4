# @package _global_
# Every picture queries all the others, and each folder holds one scene.
# In Python: gpubof.ImageIndex().
defaults:
  - override /features: dog_sift
  - override /encoding: asmk
  - override /classifier: none

task: retrieval
features:
  upright: false
  max_points: 2000
  prefer_large: true
vocabulary:
  samples_per_word: 24
  iterations: 4
data:
  max_side: 640
split:  # all the pictures are used, whatever a named data set's protocol says
  train: null
  test: null
search:
  verify: 50  # verify this many of the best candidates spatially, and rank them again; 0 turns it off
  expand: 4  # expand the query with this many of its best results; 0 turns it off
