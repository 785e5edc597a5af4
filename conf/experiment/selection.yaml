# @package _global_
# Compares every selection rule at a fifth and a tenth of the points. Run it with -m. Saliency is set
# by an area and IKS by a distance, so they only approximate those fractions. Check the number of
# points kept beside each result.
defaults:
  - override /data: caltech101

row: strongest_10
rows:
  all: {_target_: gpubof.KeepAll}
  random_20: {_target_: gpubof.Random, keep: 0.2}
  strongest_20: {_target_: gpubof.Strongest, keep: 0.2}
  supervised_20: {_target_: gpubof.Supervised, keep: 0.2}
  pca_20: {_target_: gpubof.Saliency, model: pca, keep: 0.2}
  itti_20: {_target_: gpubof.Saliency, model: itti_koch, keep: 0.2}
  iks_20: {_target_: gpubof.IKS, threshold: 0.5}
  chain_20:
    _target_: gpubof.Chain
    rules: [{_target_: gpubof.Saliency, keep: 0.5}, {_target_: gpubof.IKS, threshold: 0.4}]
  random_10: {_target_: gpubof.Random, keep: 0.1}
  strongest_10: {_target_: gpubof.Strongest, keep: 0.1}
  supervised_10: {_target_: gpubof.Supervised, keep: 0.1}
  pca_10: {_target_: gpubof.Saliency, model: pca, keep: 0.1}
  itti_10: {_target_: gpubof.Saliency, model: itti_koch, keep: 0.1}
  iks_10: {_target_: gpubof.IKS, threshold: 0.6}
  chain_10:
    _target_: gpubof.Chain
    rules: [{_target_: gpubof.Saliency, keep: 0.5}, {_target_: gpubof.IKS, threshold: 0.5}]

selection: ${rows.${row}}

hydra:
  sweeper:
    params:
      row: >-
        all,random_20,strongest_20,supervised_20,pca_20,itti_20,iks_20,chain_20,random_10,
        strongest_10,supervised_10,pca_10,itti_10,iks_10,chain_10
      seed: 0,1,2
