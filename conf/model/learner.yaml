# A scikit-learn learner or an EconML estimator: give model.estimator._target_.
defaults: [base_learner, _self_]
estimator:
  _target_: ???
