# A network for the control's outcome, and a smaller one for the effect.
defaults: [custom, _self_]
name: offset
description: a network for the control's outcome with another for the effect
network:
  _target_: pssam_lightning.nn.networks.offset.OffsetNet
  width: 32
  effect_width: 16
