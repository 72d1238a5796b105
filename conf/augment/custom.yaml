# Your own generator, with fit(X) and sample(n): give augment.generator._target_.
defaults: [base, _self_]
name: custom
generator:
  _target_: ???
