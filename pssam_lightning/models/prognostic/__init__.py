"""A regression on each arm's multi-dimensional prognostic score (Yi and Choi)."""
