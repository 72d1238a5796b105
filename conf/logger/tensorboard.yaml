# Losses, propensity histograms and the HParams tab, in the run's tensorboard/.
_target_: pytorch_lightning.loggers.TensorBoardLogger
