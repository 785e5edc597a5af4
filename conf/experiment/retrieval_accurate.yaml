# @package _global_
# Search by four fused channels. In Python: gpubof.recipes.retrieval_accurate().
defaults:
  - override /task: retrieval

channels:
  sift: {}  # retrieval's default
  colour_sift:
    features: {colour: opponent}
  dense:
    features: {name: dense_sift, step: 8, overlap: true, scales: [1.0, 0.5, 0.25], colour: opponent}
    vocabulary: {samples_per_word: 100, iterations: 15}
    encoding: {name: vlad, pca: 96, positions: 0.0}
  local_colour:
    features: {name: local_colour, step: 8}
    vocabulary: {samples_per_word: 100, iterations: 15}
    encoding: {name: vlad, pca: 48, positions: 0.0}
