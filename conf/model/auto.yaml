# A blend of networks, linear and additive models and boosted tree paths, weighted by out-of-fold error.
defaults: [base_auto]
