# @package _global_
# Lazebnik, Schmid and Ponce 2006: plain SIFT of 16-pixel patches every 8 pixels, and the pyramid
# match kernel at L = 0, 1 and 2. Run it with -m. For their scenes, add data=scene15 data.root=DIR.
defaults:
  - override /data: caltech101
  - override /classifier: intersection_svm

test_images: {caltech101: 50, caltech256: 30, oxford5: 100}
words: {scene15: 400}
split:
  test: ${oc.select:test_images.${data.name},null}
vocabulary:
  size: ${oc.select:words.${data.name},200}
  samples_per_word: 1000
  iterations: 30

row: level_2
rows:
  level_0: {levels: 0, weights: [1.0]}
  level_1: {levels: 1, weights: [0.5, 0.5]}
  level_2: {levels: 2, weights: [0.25, 0.25, 0.5]}

features:
  step: 8
  cell: 4
  overlap: true
  root: false
encoding:
  levels: ${rows.${row}.levels}
  weights: ${rows.${row}.weights}

hydra:
  sweeper:
    params:
      row: level_0,level_1,level_2
      seed: 0,1,2
