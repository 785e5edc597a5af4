"""Choosing a model's settings by cross-validation on its training images."""
