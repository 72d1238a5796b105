"""The scikit-learn API."""

import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from pssam_lightning import pipeline, prediction
from pssam_lightning.analysis.answer import overlap_warnings, precision_warnings
from pssam_lightning.analysis.evidence import evidence_of
from pssam_lightning.analysis.findings import analyse
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.errors import InputError
from pssam_lightning.files import write_text
from pssam_lightning.records import Estimate, Floats, Result
from pssam_lightning.runs import export, storage
from pssam_lightning.settings import Augment, Matching, Propensity, Report, Settings, Trainer
from pssam_lightning.settings.models import model_settings


@dataclass(repr=False, eq=False)
class _Method(BaseEstimator):
    """What both classes share. The dataclass writes the `__init__` that scikit-learn expects."""

    model: Any = Settings().model.name
    augment: str | Augment = Augment.name
    propensity: Any = None
    matching: Matching | None = None
    folds: int = Settings.folds
    accelerator: str = Trainer.accelerator
    random_state: int | None = Settings.seed
    verbose: bool = False

    def _run(self, X: Any, y: Any, treatment: Any, report: Report, options: dict[str, Any]) -> Result:
        if not isinstance(self.matching, Matching | None):
            raise InputError(f"matching is {self.matching!r}. Give a pssam_lightning.settings.Matching.")
        propensity = self.propensity
        seed = (
            int(np.random.default_rng().integers(2**32)) if self.random_state is None else self.random_state
        )
        settings = Settings(
            model=model_settings(self.model),
            augment=self.augment if isinstance(self.augment, Augment) else Augment(self.augment),
            propensity=propensity
            if isinstance(propensity, Propensity)
            else Propensity(classifier=propensity),
            matching=self.matching or Matching(),
            trainer=Trainer(self.accelerator),
            report=report,
            seed=seed,
            folds=self.folds,
        )
        result = pipeline.run(TableDataModule.from_arrays(X, y, treatment, **options), settings, self.verbose)
        study, real, evidence = result.study, result.first.replicate.train, evidence_of(result.first)
        doubts = [*overlap_warnings(evidence), *precision_warnings(study, real, evidence)] if evidence else []
        for message in (*doubts, *study.warnings, *map(str, study.exclusions)):
            warnings.warn(message, stacklevel=3)
        return result


class Balancer(_Method):
    """Adds a synthetic partner for each unmatched row. Its parameters are `EffectEstimator`'s."""

    def fit_resample(self, X: Any, y: Any = None, *, treatment: Any, **options: Any) -> pd.DataFrame:
        """Real and synthetic rows, with `synthetic` and `weight`. `model` labels the synthetic ones."""
        result = self._run(X, y, treatment, Report(), options)
        self.metrics_, self.pairs_ = result.metrics, export.pairs_table(result)
        return export.balanced_table(result)


class EffectEstimator(_Method):
    """Average effects with intervals, and an effect for each row.

    model: a name, a settings object, or any scikit-learn regressor or classifier.
    augment: "pssam", "gan", "copy", "none" or an `Augment`.
    propensity: a `Propensity`, or any scikit-learn classifier.
    matching: a `Matching`.
    """

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any,
        subgroups: list[str] | None = None,
        unit: str = "",
        **options: Any,
    ) -> Self:
        """`subgroups` and `unit` are for the report. The rest are `dataset=table`'s, such as `treated`."""
        if y is None:
            raise InputError("y is None. To balance a table that has no outcome, use Balancer.")
        report = Report(subgroups or [], unit)
        self.result_: Result | None = self._run(X, y, treatment, report, options)
        self.study_, self.model_, self.metrics_ = (
            self.result_.study,
            self.result_.models[0],
            self.result_.metrics,
        )
        return self

    def estimate(self, name: str) -> Estimate:
        """Any of `metrics_` that has an interval, such as "ate", "risk_ratio" or "overlap_effect"."""
        check_is_fitted(self)
        if f"{name}_se" not in self.metrics_:
            names = [key.removesuffix("_se") for key in self.metrics_ if key.endswith("_se")]
            raise AttributeError(f"This fit has no estimate {name!r}. It has: {', '.join(names) or 'none'}.")
        if not self.metrics_.get(f"{name}_supported", 1):
            message = (
                f"The arms overlap too little: the data don't support an {name.upper()}. See the report."
            )
            warnings.warn(message, stacklevel=3)
        return Estimate(*(self.metrics_[name + part] for part in ("", "_se", "_low", "_high")))

    @property
    def ate_(self) -> Estimate:
        return self.estimate("ate")

    @property
    def att_(self) -> Estimate:
        return self.estimate("att")

    @property
    def warnings_(self) -> tuple[str, ...]:
        """What the report warns of."""
        return analyse(self._result()).warnings

    @property
    def effects_(self) -> pd.DataFrame:
        """Out-of-fold predictions for the training rows, as in effects.csv."""
        return export.effects_table(self._result())

    def predict(self, X: Any) -> Floats:
        """An effect for each row."""
        return np.diff(self.predict_outcomes(X))[:, 0]

    def predict_outcomes(self, X: Any) -> Floats:
        """Two columns: the outcome without the treatment, and with it."""
        check_is_fitted(self)
        for note in self.model_.encoding.notes(X):
            warnings.warn(note, stacklevel=2)
        return prediction.predict_outcomes(self.model_, X)

    def predict_spread(self, X: Any, draws: int = 100) -> Floats:
        """The SD of each effect under Monte Carlo dropout. It is no confidence interval."""
        check_is_fitted(self)
        return prediction.predict_spread(self.model_, X, draws)

    def report(self, path: str | PathLike[str]) -> None:
        from pssam_lightning.report import render

        write_text(Path(path), render(analyse(self._result())))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a folder of tensors and JSON, with the estimates but none of the rows."""
        check_is_fitted(self)
        storage.save_models(Path(path), self.study_, [self.model_], self.metrics_)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """From a folder that `save` wrote, or a run folder, whose first replicate it takes."""
        saved = storage.load_models(Path(path))
        settings = saved.models[0].settings
        loaded = cls(
            settings.model,
            settings.augment,
            settings.propensity,
            settings.matching,
            settings.folds,
            random_state=settings.seed,
        )
        loaded.study_, loaded.model_, loaded.metrics_ = saved.study, saved.models[0], saved.metrics
        loaded.result_ = None
        return loaded

    def _result(self) -> Result:
        check_is_fitted(self)
        if self.result_ is None:
            raise InputError(
                "A saved model holds no rows, and this needs them. Ask before saving, or fit again."
            )
        return self.result_
