# What the paper's outcome networks share. It switches off each of our own additions.
inputs: plain
tails: 0.0
twin_heads: false
linear_trunk: false
standardise: false
anneal: false
log_error: false
sparsity: 0.0
decay: 0.0
similarity: 0.0
select: true
