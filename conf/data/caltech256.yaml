# @package _global_
# Griffin, Holub and Perona; CC BY 4.0. These are the five classes that Nakamoto and Toriu used.
# Set data.classes=null to use all the classes.
data:
  name: caltech256
  classes: [dog, duck, goat, horse, penguin]
  url: https://data.caltech.edu/records/nyy15-4j048/files/256_ObjectCategories.tar
  md5: 67b4f42ca05d46448c6bb8ecd2220f6d
  folder: 256_ObjectCategories
split:
  train: 50
  test: 30
