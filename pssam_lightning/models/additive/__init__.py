"""A Bayesian additive model, in which each covariate earns its own shape and its own shrinkage."""
