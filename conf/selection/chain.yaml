_target_: gpubof.Chain
rules:  # applied in turn; set one by its position, as in selection.rules.1.threshold=0.6
  - {_target_: gpubof.Saliency, model: pca, keep: 0.5}
  - {_target_: gpubof.IKS, threshold: 0.5}
