# @package _global_
# Six channels, among which the model chooses for itself. In Python: gpubof.recipes.tuned().
defaults:
  - override /encoding: vlad
  - override /tuner: cross_validation

vocabulary:
  size: 512
  iterations: 10
encoding:
  radii: 0.3
  neighbours: 2

channels:
  shape:  # the first channel decides about positions and mirroring
    features: {name: dense_sift, cell: 6, overlap: true, scales: [1.0, 0.707, 0.5, 0.354]}
  outline:
    features: {name: dense_sift, overlap: true, scales: [1.0, 0.707, 0.5, 0.354], invariance: polarity}
    encoding: {pca: 48}
  texture:
    features: {name: dense_sift, cell: 3, overlap: true, scales: [1.0, 0.5, 0.25], invariance: rotation}
    vocabulary: {size: 128, samples_per_word: 200}
    encoding: {name: fisher, positions: 0.0, radii: 0.3, iterations: 10}
    weight: 0.5
  colour:
    features: local_colour
    encoding: {pca: 32, whiten: 1.0, intra: 0.5}
    weight: 0.5
  palette:
    features: {name: local_colour, cell: 2}
    vocabulary: {size: 128, samples_per_word: 200}
    encoding: {name: fisher, pca: 48, positions: 0.0, radii: 0.3, iterations: 10}
    weight: 0.5
  chroma:
    features: {name: dense_sift, step: 6, overlap: true, scales: [1.0, 0.5], colour: chroma}
    vocabulary: {size: 256}
    encoding: {intra: 0.5}
    weight: 0.5
