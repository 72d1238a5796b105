# Reuse real rows' own covariates in place of generated ones.
defaults: [base, _self_]
name: copy
