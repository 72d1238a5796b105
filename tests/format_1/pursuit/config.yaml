experiment: null
dataset:
  name: table
  path: 'study.csv'
  treatment: t
  outcome: y
  covariates:
  - age
  - dose
  - site
  exclude: []
  treated: null
  control: null
  event: null
  categorical: []
  id: null
  allow_leaks: []
  encoding: 'utf-8'
  sheet: null
model:
  name: pursuit
  inputs: ranks
  rounds: 6
  strictness: 1.3
  pruning: 10.0
augment:
  name: pssam
  labeller: null
  label_from: all
  resume: true
  reuse: false
  width: 64
  discriminator_width: 64
  depth: 2
  dropout: 0.0
  steps: 10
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
  - 3
  activation: silu
  init: 0.5
  ridges:
  - 1.0
  - 10.0
  - 100.0
  steps: 20
  batch: null
  rate: 0.04
  anneal: true
  sparsity: 0.03
  decay: 0.001
  select: true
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
report:
  subgroups: []
  unit: ''
seed: 0
replicates: null
first_replicate: 1
folds: 2
input_sha256:
  path: '84e4d6a81a277c2e655febf025b32312104045494bc33f108f0784c948450fd1'
