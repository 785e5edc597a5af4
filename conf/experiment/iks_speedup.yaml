# @package _global_
# What IKS saves and what it costs, beside no selection and two random controls. Run it with -m,
# on an idle machine. `matched` keeps as many points in each image as IKS does; `flat` keeps the
# same fraction of every image, which is the fraction that IKS keeps on average.
defaults:
  - override /data: caltech101

row: iks_60
rows:
  none: {_target_: gpubof.KeepAll}
  iks_50: {_target_: gpubof.IKS, threshold: 0.5}
  iks_60: {_target_: gpubof.IKS, threshold: 0.6}
  iks_70: {_target_: gpubof.IKS, threshold: 0.7}
  matched_50: {_target_: gpubof.Random, like: "${rows.iks_50}"}
  matched_60: {_target_: gpubof.Random, like: "${rows.iks_60}"}
  matched_70: {_target_: gpubof.Random, like: "${rows.iks_70}"}
  flat_50: {_target_: gpubof.FlatRandom, like: "${rows.iks_50}"}
  flat_60: {_target_: gpubof.FlatRandom, like: "${rows.iks_60}"}
  flat_70: {_target_: gpubof.FlatRandom, like: "${rows.iks_70}"}

selection: ${rows.${row}}
repeat: 0
seed: ${repeat}  # times are compared within a repeat, so each may have a split of its own
cache: false

# Smaller than the usual protocol, so that sixty runs take minutes.
split:
  train: 8
  test: 6
vocabulary:
  samples_per_word: 20
  iterations: 8

hydra:
  sweeper:
    params:  # the repeats are the outer loop, so a change in the machine's speed affects all rows alike
      repeat: 0,1,2
      vocabulary.size: 1024,4096
      row: none,iks_50,matched_50,flat_50,iks_60,matched_60,flat_60,iks_70,matched_70,flat_70
