# @package _global_
defaults: [/paper/dcn_family, _self_]
model:
  gamma: 1.0
  passes: 32
