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
  root: null  # a folder with one subfolder for each class; null runs the demo or downloads the named data set
  classes: null  # a list of the classes to use; null uses all of them
  labels: null  # a CSV of file names and labels; null takes the labels from the folders' names
  path_column: null  # that CSV's column of file names, by header or by number from 1; null detects it
  label_column: null  # its column of labels; null detects it
  part_column: null  # its column that says train, test or val; null detects it, and false means there is none
  group_column: null  # its column of groups, such as patients, that a split must not divide; false means none
  separator: null  # the text between a picture's labels in that CSV, if a picture can have several
  max_side: 300  # shrink images until their longer side has this many pixels; null never shrinks
  bands: null  # one band to read as grey or three as RGB, counted from 0; null uses the file's own colours

split:
  train: null  # training images per class: a count, a fraction or all; null is 0.7, or the whole train/ folder
  test: null  # the most test images per class; null tests on all that are not used for training
  val: null  # hold out this count or fraction of each class's training images, and score those instead
  folds: null  # score by cross-validation on the training images, with this many folds
  seed: null  # the seed of the split; null uses the general seed
  file: null  # a CSV like a run's split.csv, which gives each image's part instead of drawing a split
  scored: null  # the part to score, test or val, if the data has both; null is test

vocabulary:
  _target_: gpubof.Vocabulary
  size: null  # the number of visual words; null uses the encoder's default
  samples_per_word: 100  # how many training descriptors are sampled for each word
  iterations: 15  # the number of k-means iterations

channels: null  # several kinds of feature by name, each with its own stages; features=[A,B] makes one for each
mirror: false  # whether to add the vector of each picture's mirror image to its own
tuner: null  # tuner=cross_validation chooses the channels' weights, positions, mirror and C
encoder: null  # a saved model whose stages before the classifier are reused
device: auto  # auto uses a GPU if there is one; or cpu, cuda, cuda:N
backend: auto  # fused runs gpubof's own kernels, library those of torch, Kornia and FAISS; auto prefers fused
threads: null  # the number of threads; null uses every core that this process may use
seed: 0  # the seed of every random choice
cache: true  # whether to reuse the words and vectors of earlier runs

hydra:
  job:
    name: gpubof
  output_subdir: null  # gpubof writes .hydra itself, after checking that it overwrites nobody's files
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S.%f}
    subdir: ${job_name:}  # named after the job's settings, so that a repeated sweep finds its finished jobs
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
      httpx:  # which would log every request for a network's files
        level: WARNING
      httpx2:
        level: WARNING
  help:
    app_name: gpubof
    template: |
      gpubof: bag-of-features image classification and search

        gpubof [KEY=VALUE ...]               train and score; with no data, run a small demo
        gpubof -m KEY=A,B ...                run a sweep: one job for each value
        gpubof predict MODEL PATH...         label pictures with a saved model
        gpubof predict ... --top K           list the K likeliest labels, with probabilities
        gpubof encode MODEL PATH... -o FILE  write their vectors to an .npz file
        gpubof index PATH... -o INDEX        make a search index, or bring it up to date
        gpubof search INDEX PATH...          find the pictures that show the same thing
        gpubof pairs INDEX                   list pairs of pictures to match, for COLMAP or hloc
        gpubof duplicates PATH...            find copies, even if cropped or recompressed
        gpubof task=retrieval data.root=DIR  score the search; each subfolder is one scene
        gpubof report DIR                    write tables, plots and a page for a run or a sweep
        gpubof show IMAGE -o OUT.png         draw what the pipeline sees in a picture
        gpubof cache [clear]                 show the size of the cache, or empty it
        gpubof doctor [--device D]           check the hardware and the kernels
        gpubof download NAME                 fetch a named data set for later, offline use

      == Choices (GROUP=OPTION) ==

      $APP_CONFIG_GROUPS
      == Settings (KEY=VALUE), with their defaults; --cfg job shows a command's own ==

      ${all_keys:}

      ${hydra.help.footer}
