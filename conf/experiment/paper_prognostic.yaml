# @package _global_
# Yi and Choi's simulation. With -m it sweeps their table; without, it runs the forest at k = 2.
# Every setting that matters stands here, so that a change of defaults never moves it.
defaults:
  - override /dataset: sources
  - override /model: prognostic
  - override /augment: none

augment:
  labeller: self
replicates: 10  # each a new draw; dataset.draw=1 repeats one draw, as the paper does
folds: 1

dataset:
  assignment: paper
  rows: 2000
  covariates: 100
  noise: 0.0

model:
  components: 4
  k: 2
  regressor: forest
  trees: 100
  depth: 5
  # The paper says only that its network has three layers. This one is plain, with no penalty.
  trunk: []
  head: [64, 64]
  activation: relu
  inputs: standard
  init: 1.0
  twin_heads: false
  linear_trunk: false
  standardise: true
  tails: 0.0
  steps: 300
  batch: null
  rate: 0.01
  anneal: true
  log_error: false
  balance_arms: false
  sparsity: 0.0
  decay: 0.0
  concavity: 0.1
  similarity: 0.0
  head_l2: 0.0
  select: true
  patience: null

# For the weighting baseline: a plain network too, stopped at its best held-out step.
propensity:
  hidden: [32, 32]
  activation: relu
  init: 1.0
  ridges: []
  trees: 0
  steps: 200
  batch: null
  rate: 0.003
  anneal: true
  sparsity: 0.0
  decay: 0.0
  select: true

hydra:
  sweeper:
    params:
      model.regressor: network,forest
      model.k: 1,2,3,4
