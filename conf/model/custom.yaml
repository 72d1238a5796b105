# Your own nn.Module: give model.network._target_, and its arguments as +model.network.KEY=VALUE.
defaults: [base_custom, _self_]
network:
  _target_: ???
