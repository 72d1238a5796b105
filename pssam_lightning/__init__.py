"""Treatment effects from observational tables."""

# Importing torch takes seconds, and `--help` doesn't need it.
lazy from pssam_lightning.estimator import Balancer, EffectEstimator

__all__ = ["Balancer", "EffectEstimator"]
