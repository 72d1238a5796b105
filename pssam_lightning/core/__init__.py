"""What every stage shares: rows, outcomes, folds and the protocols."""
