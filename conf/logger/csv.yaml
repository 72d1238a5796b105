# Losses in the run's logs/metrics.csv.
_target_: pytorch_lightning.loggers.CSVLogger
