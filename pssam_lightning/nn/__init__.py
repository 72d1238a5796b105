"""Networks, their LightningModules and the one Trainer. Tensors are [member, row, feature]."""
