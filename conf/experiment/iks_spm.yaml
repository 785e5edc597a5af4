# @package _global_
# Ranathunga and Ramanan's table: with and without IKS, orderless and with the pyramid.
# Run it with -m. Add data=xerox7 data.root=DIR for the paper's other data set.
defaults:
  - override /data: caltech101

row: iks_60_pyramid
rows:
  orderless: {levels: 0, selection: {_target_: gpubof.KeepAll}}
  iks_50: {levels: 0, selection: {_target_: gpubof.IKS, threshold: 0.5}}
  iks_60: {levels: 0, selection: {_target_: gpubof.IKS, threshold: 0.6}}
  iks_70: {levels: 0, selection: {_target_: gpubof.IKS, threshold: 0.7}}
  pyramid: {levels: 2, selection: {_target_: gpubof.KeepAll}}
  iks_50_pyramid: {levels: 2, selection: {_target_: gpubof.IKS, threshold: 0.5}}
  iks_60_pyramid: {levels: 2, selection: {_target_: gpubof.IKS, threshold: 0.6}}
  iks_70_pyramid: {levels: 2, selection: {_target_: gpubof.IKS, threshold: 0.7}}

selection: ${rows.${row}.selection}
encoding:
  levels: ${rows.${row}.levels}

hydra:
  sweeper:
    params:
      row: orderless,iks_50,iks_60,iks_70,pyramid,iks_50_pyramid,iks_60_pyramid,iks_70_pyramid
      seed: 0,1,2
