# @package _global_
# DCN-PD labels for all three.
defaults:
  - /paper/dcn@model
  - /paper/dcn@augment.labeller
  - _self_

augment:
  labeller:
    name: dcn_pd
    gamma: 1.0
    passes: 32
