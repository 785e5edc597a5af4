# @package _global_
# Use the settings as they are given.
tuner: null
