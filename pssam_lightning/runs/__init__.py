"""What a run leaves behind: saved models, exports, run folders and comparisons."""
