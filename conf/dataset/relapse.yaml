# @package _global_
# A simulated time to relapse, with censoring and a competing event.
defaults:
  - base_relapse@dataset
  - _self_

report:
  unit: months
