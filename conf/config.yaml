defaults:
  - _self_
  - data: folder
  - features: dense_sift
  - selection: none
  - encoding: histogram
  - classifier: linear_svm
  - tuner: none
  - task: null
  - experiment: null

data:
  name: folder
  root: null  # a folder of class folders; without one, the demo or the named data set's download
  classes: null  # a list of names; null: all
  labels: null  # a CSV of file names and labels; null: the folders' names are the labels
  path_column: null  # a header of that CSV or a number from 1; null: found from the table
  label_column: null
  part_column: null  # train, test or val; false: there is none
  group_column: null  # pictures that stay on one side of the split; false: there is none
  separator: null  # what divides a picture's several labels in that CSV; null: it has one
  max_side: 300  # longer images are shrunk to this; null: as they are
  bands: null  # one band to read as grey or three as RGB, from 0; null: the file's own colours

split:
  train: null  # a class: a count, a fraction or all; null: 0.7, or all of a train/ folder
  test: null  # a class, at most; null: the rest
  val: null  # a class: training images to hold out and score, as a count or a fraction
  folds: null  # cross-validate on the training images, in this many folds
  seed: null  # null: `seed`
  file: null  # a CSV like split.csv, which fixes the split instead
  scored: null  # test or val, where the data has both; null: test

vocabulary:
  _target_: gpubof.Vocabulary
  size: null  # null: the encoder's own
  samples_per_word: 100
  iterations: 15

channels: null  # by name, each with its own stages and weight; features=[A,B] makes one for each
mirror: false  # add each picture's vector to its mirror image's
tuner: null  # tuner=cross_validation chooses the weights, positions, mirror and C
encoder: null  # a saved model, from which everything before the classifier is taken
device: auto  # or cpu, cuda, cuda:N
backend: auto  # or fused, library
threads: null  # null: every core that this process may use
seed: 0
cache: true

hydra:
  job:
    name: gpubof
  output_subdir: null  # gpubof writes .hydra itself, once it knows that nobody's files are in the way
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
    subdir: ${job_name:}  # found by the job's settings, so that a sweep can be run again into its folder
  callbacks:
    sweep_start:
      _target_: gpubof.cli.sweeps.SweepStart
  job_logging:
    formatters:
      plain:
        format: "%(message)s"
    handlers:
      console:
        formatter: plain
      file:
        delay: true  # a run that is refused leaves no log
        encoding: utf-8
        errors: backslashreplace  # for file names that are not UTF-8
    loggers:
      faiss:
        level: WARNING
  help:
    app_name: gpubof
    template: |
      gpubof: bag-of-features image classification and search

        gpubof [KEY=VALUE ...]               train and score; with no data, a small demo
        gpubof -m KEY=A,B ...                a sweep
        gpubof predict MODEL PATH...         label pictures with a saved model
        gpubof predict ... --top K           their K likeliest labels, with probabilities
        gpubof encode MODEL PATH... -o FILE  write their vectors to an .npz file
        gpubof index PATH... -o INDEX        make a search index, or bring it up to date
        gpubof search INDEX PATH...          find the pictures that show the same thing
        gpubof pairs INDEX                   pairs of pictures to match, for COLMAP or hloc
        gpubof duplicates PATH...            find copies, even if cropped or recompressed
        gpubof task=retrieval data.root=DIR  score the search, with one folder a scene
        gpubof report DIR                    tables, plots and a page for a run or a sweep
        gpubof show IMAGE -o OUT.png         what the pipeline sees in a picture
        gpubof cache [clear]                 the size of the cache, or empty it
        gpubof doctor [--device D]           check the hardware and the kernels
        gpubof download NAME                 fetch a named data set for later, offline use

      == Choices (GROUP=OPTION) ==

      $APP_CONFIG_GROUPS
      == Settings (KEY=VALUE), with their defaults; --cfg job shows a command's own ==

      ${all_keys:}

      ${hydra.help.footer}
