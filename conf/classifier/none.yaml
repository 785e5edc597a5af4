# @package _global_
# Learn only the stages before the classifier. Such a run needs no labels, and scores nothing.
classifier: null
