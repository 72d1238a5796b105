# @package _global_
defaults: [/paper/dcn_family, _self_]
model:
  dropout: 0.5
  passes: 32
