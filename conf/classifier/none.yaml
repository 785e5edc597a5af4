# @package _global_
# Learn only what comes before a classifier. It needs no labels, and scores nothing.
classifier: null
