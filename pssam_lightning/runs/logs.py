"""A run's settings and final scores, for its logger."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2

from pssam_lightning.analysis.results import Result
from pssam_lightning.runs.config import Config, flatten, work
from pssam_lightning.runs.scores import EFFECTS, effect_keys
from pssam_lightning.settings.datasets import MLST, NHEFS, Relapse, UserTable

SCORES = "scores/"  # TensorBoard sorts its groups by name, and every stage's comes before this
TRUTH = ("pehe", "policy_risk", "ate_error", "att_error")
WITHOUT_TRUTH = (UserTable.name, NHEFS.name, Relapse.name, MLST.name)
OTHERS = ("dr_loss", "smd_weighted", "smd_augmented", "r_loss", "outcome_loss", "noisy_mae", "fit_seconds")
CHOICES = ("dataset.name", "model.name", "augment.name", "seed")  # what lone runs most often differ in


@dataclass(frozen=True)
class Columns:
    """Of the HParams tab. It takes them from one run, whichever, so every run of a sweep gives them all."""

    settings: Config  # a value of each
    differing: Collection[str] = CHOICES
    first_scores: Sequence[str] = ()

    @classmethod
    def of(cls, configs: Sequence[Config], objective: str | None = None) -> Columns:
        jobs = [work(config) for config in configs]
        settings = {key: value for one in configs for key, value in flatten(one).items() if value is not None}
        # A key that only some models have follows from the model, and tells no more runs apart.
        differing = [key for key in settings if len({repr(job[key]) for job in jobs if key in job}) > 1]
        errors = () if all(job["dataset.name"] in WITHOUT_TRUTH for job in jobs) else TRUTH
        return cls(settings, differing or CHOICES, [*filter(None, [objective]), *errors])


def log_scores(logger: Logger, metrics: Mapping[str, float]) -> None:
    prefix = SCORES if isinstance(logger, TensorBoardLogger) else ""
    logger.log_metrics({prefix + name: value for name, value in metrics.items()})


def log_run(
    logger: Logger, result: Result, metrics: Mapping[str, float], config: Config, columns: Columns
) -> None:
    if isinstance(logger, TensorBoardLogger):
        _log_histograms(logger, result)
        _log_settings(logger, flatten(config), metrics, columns)
    else:
        logger.log_hyperparams(flatten(config))
    log_scores(logger, metrics)


def _log_settings(
    logger: TensorBoardLogger, settings: Config, metrics: Collection[str], columns: Columns
) -> None:
    """Lightning's `log_hyperparams` would make this run's own keys the columns."""
    effects = effect_keys(metrics)
    scores = dict.fromkeys(
        [*columns.first_scores, *effects, *OTHERS[:2], *EFFECTS, *TRUTH, *OTHERS, *metrics]
    )
    every = dict(sorted({**settings, **columns.settings}.items()))
    numeric = {key for key, value in every.items() if isinstance(value, Real) and not isinstance(value, bool)}
    experiment = api_pb2.Experiment(
        hparam_infos=[
            api_pb2.HParamInfo(
                name=key,
                type=api_pb2.DATA_TYPE_FLOAT64 if key in numeric else api_pb2.DATA_TYPE_STRING,
                differs=key in columns.differing,
            )
            for key in sorted(every, key=lambda key: key not in columns.differing)
        ],
        metric_infos=[
            api_pb2.MetricInfo(name=api_pb2.MetricName(tag=SCORES + key), display_name=key) for key in scores
        ],
    )
    described = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(experiment=experiment))
    values = {
        key: value if key in numeric and isinstance(value, Real) else str(value)
        for key, value in settings.items()
        if value is not None
    }
    writer = logger.experiment.file_writer
    writer.add_summary(Summary(value=[Summary.Value(tag=metadata.EXPERIMENT_TAG, metadata=described)]))
    writer.add_summary(summary_v2.hparams_pb(values, trial_id=str(logger.version) or None))


def _log_histograms(logger: TensorBoardLogger, result: Result) -> None:
    balanced = result.first.balanced
    real = balanced.fold.sample
    groups = {
        name.removeprefix("with "): 1 - real.chances[real.t == arm, 0]
        for arm, name in enumerate(result.study.arm_names)
    }
    if balanced.synthetic is not None:
        groups["synthetic"] = 1 - balanced.synthetic.chances[:, 0]
    for name, scores in groups.items():
        logger.experiment.add_histogram(f"propensity/{name}", scores, 0, bins=np.linspace(0, 1, 41))
