# @package _global_
# One member a replicate, with a tenth of its rows for validation, so there are no intervals.
folds: 1
dataset:
  test_share: 0.2
propensity:
  hidden: [25, 25]
  activation: relu
  init: 1.0
  ridges: []
  trees: 0
  batch: 32
  rate: 1e-3
  anneal: false
  sparsity: 0.0
  decay: 0.0
  select: false
matching:
  neighbours: 1
  caliper: null
  replace: true
augment:
  labeller: self
  label_from: all
  resume: false
  reuse: true
  fresh: 0
  tolerance: null
  rules: false
  copula: false
  discriminator_width: 25
  depth: 3
  dropout: 0.3
  steps: 10000
  batch: 64
  rate: 2e-4
  betas: [0.9, 0.999]
  anneal: false
  beta: 1.0
  moments: 0.0
  surplus: 1
