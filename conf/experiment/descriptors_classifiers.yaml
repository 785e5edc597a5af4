# @package _global_
# Nakamoto and Toriu's first experiment: oriented SIFT and SURF with four classifiers. Run it with
# -m. Each class has 50 training and 30 test images, or 100 and 100 with data=oxford5 data.root=DIR.
defaults:
  - override /data: caltech256

C: 10.0  # the C of every SVM row; C=auto chooses it by cross-validation
row: surf_htrbf
rows:
  sift_bayes:
    features: &sift {_target_: gpubof.DoGSIFT, upright: false}
    classifier: &bayes {_target_: gpubof.NaiveBayes}
  sift_linear:
    features: *sift
    classifier: &linear {_target_: gpubof.SVM, kernel: linear, C: "${C}"}
  sift_gaussian:
    features: *sift
    classifier: &gaussian {_target_: gpubof.SVM, kernel: gaussian, C: "${C}"}
  sift_htrbf:
    features: *sift
    classifier: &htrbf {_target_: gpubof.SVM, kernel: htrbf, C: "${C}"}
  surf_bayes:
    features: &surf {_target_: gpubof.SURF, upright: false}
    classifier: *bayes
  surf_linear: {features: *surf, classifier: *linear}
  surf_gaussian: {features: *surf, classifier: *gaussian}
  surf_htrbf: {features: *surf, classifier: *htrbf}

features: ${rows.${row}.features}
classifier: ${rows.${row}.classifier}
vocabulary:
  size: 500
encoding:
  levels: 0

hydra:
  sweeper:
    params:
      row: >-
        sift_bayes,sift_linear,sift_gaussian,sift_htrbf,surf_bayes,surf_linear,surf_gaussian,
        surf_htrbf
      seed: 0,1,2,3,4
