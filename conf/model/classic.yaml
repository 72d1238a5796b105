# The classic doubly robust estimate, from main-effects GLMs or Cox models, for a plan fixed in advance.
defaults: [base_classic]
