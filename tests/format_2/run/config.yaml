experiment: null
dataset:
  name: ihdp
  test_share: 0.1
  realisation: null
model:
  name: tarnet
  inputs: standard
  standardise: true
  steps: 200
  batch: null
  rate: 0.04
  anneal: true
  log_error: true
  balance_arms: false
  decay: 0.001
  select: true
  patience: null
  trunk:
  - 6
  head:
  - 4
  linear_trunk: false
  activation: silu
  tails: 0.4
  init: 0.5
  twin_heads: true
  sparsity: 0.1
  concavity: 100.0
  similarity: 0.05
  head_l2: 0.0
augment:
  name: pssam
  generator: null
  labeller: self
  label_from: all
  resume: true
  reuse: false
  fresh: null
  tolerance: 0.1
  rules: true
  copula: true
  width: 64
  discriminator_width: 64
  depth: 2
  dropout: 0.0
  steps: 50
  batch: 64
  rate: 0.006
  betas:
  - 0.5
  - 0.9
  anneal: true
  beta: 64.0
  moments: 5.0
  surplus: 16
propensity:
  hidden:
  - 16
  - 8
  activation: silu
  init: 0.5
  ridges:
  - 1.0
  - 10.0
  - 100.0
  steps: 60
  batch: null
  rate: 0.08
  anneal: true
  sparsity: 0.03
  decay: 0.001
  select: true
  trees: 30
  splits: null
  classifier: null
matching:
  neighbours: 1
  caliper: null
  replace: true
  exact: []
trainer:
  accelerator: auto
  device: 0
  graphs: true
  threads: null
  precision: '32-true'
  max_steps: null
  fast_dev_run: false
  callbacks: {}
  checkpoint_seconds: 30.0
  sharing: 1
report:
  subgroups: []
  unit: ''
  better: higher
  projection: []
  labels: {}
  manuscript: false
policy:
  depth: 2
  cost: 0.0
  budget: null
seed: 0
replicates: 2
first_replicate: 1
folds: 2
logger:
  _target_: null
input_sha256: {}
