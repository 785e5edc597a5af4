# @package _global_
# Every picture queries all the others, with one folder a scene. In Python: gpubof.ImageIndex().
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
  verify: 50  # the best candidates, which are verified spatially and ranked again; 0: none
  expand: 4  # the best results whose own searches are blended in; 0: none
