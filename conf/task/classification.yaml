# @package _global_
# The default task, which changes no setting. It has a file so that a sweep can name it.
