"""Match, generate, label: the balanced rows of each fold, and of each whole replicate."""
