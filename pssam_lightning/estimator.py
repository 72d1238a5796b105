"""The scikit-learn API. The report and its libraries are imported only when one is asked for."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
lazy from matplotlib.figure import Figure

from pssam_lightning import pipeline
from pssam_lightning.analysis.findings import Findings, analyse, warnings_of
from pssam_lightning.analysis.metrics import lead_key, unsupported
from pssam_lightning.analysis.policy import learn_rule
from pssam_lightning.analysis.projection import projection_table
from pssam_lightning.analysis.results import Result
from pssam_lightning.analysis.tuning import effect_score
from pssam_lightning.core.types import Floats
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.data.tables.cells import as_frame
from pssam_lightning.data.tables.joining import ROLES
from pssam_lightning.errors import InputError
from pssam_lightning.files import write_text
from pssam_lightning.inference.variance import Estimate
from pssam_lightning.models.curves import predict_curves
from pssam_lightning.models.rule import Rule
from pssam_lightning.runs import export, storage
from pssam_lightning.runs.logs import log_scores
from pssam_lightning.settings import FRESH, Augment, Matching, Policy, Propensity, Report, Settings, Trainer
from pssam_lightning.settings.models import model_settings
lazy from pssam_lightning.report import charts_of, render, write_word
lazy from pssam_lightning.report.page import render_summary
lazy from pssam_lightning.report.tables import table_one


class HoldsNoRowsError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` and a notebook can look at a loaded estimator."""


@dataclass(repr=False, eq=False)
class _Method(BaseEstimator):
    """What both classes share. The dataclass writes the `__init__` that scikit-learn expects."""

    model: Any = Settings().model.name
    augment: Any = Augment.name
    propensity: Any = None
    matching: Matching | None = None
    folds: int = Settings.folds
    accelerator: str = Trainer.accelerator
    random_state: int | None = Settings.seed
    verbose: bool = False
    trainer: Trainer | None = None
    logger: Any = None

    def _settings(self, report: Report, policy: Policy | None) -> Settings:
        for kind, value in ((Matching, self.matching), (Trainer, self.trainer), (Policy, policy)):
            if not isinstance(value, kind | None):
                name = kind.__name__
                raise InputError(f"{name.lower()} is {value!r}. Give a pssam_lightning.settings.{name}.")
        augment, propensity, trainer = self.augment, self.propensity, self.trainer or Trainer()
        if not isinstance(augment, Augment):
            augment = Augment("custom", generator=augment) if hasattr(augment, "fit") else Augment(augment)
        seed = (
            int(np.random.default_rng().integers(2**32)) if self.random_state is None else self.random_state
        )
        return Settings(
            model=model_settings(self.model),
            augment=augment,
            propensity=propensity
            if isinstance(propensity, Propensity)
            else Propensity(classifier=propensity),
            matching=self.matching or Matching(),
            trainer=trainer if self.accelerator == "auto" else replace(trainer, accelerator=self.accelerator),
            report=report,
            policy=policy or Policy(),
            seed=seed,
            folds=self.folds,
        )

    def _run(self, X: Any, y: Any, treatment: Any, settings: Settings, options: dict[str, Any]) -> Result:
        data = TableDataModule.from_arrays(X, y, treatment, **options)
        result = pipeline.run(data, settings, self.verbose, self.logger)
        result = replace(
            result, command=self._call(settings, {"treatment": treatment, **options}, y is not None)
        )
        self.result_: Result | None = result
        self.study_ = result.study
        if self.logger is not None:
            log_scores(self.logger, result.metrics)
            self.logger.finalize("success")
        self.metrics_, self.device_ = result.metrics, result.device
        self._warnings: Sequence[str] | None = warnings_of(result)
        for message in (*self.warnings_, *result.study.left_out):
            warnings.warn(message, stacklevel=3)
        return result

    def _call(self, settings: Settings, options: dict[str, Any], has_outcome: bool) -> str:
        """The code that repeats the fit. An array stands as its argument's name."""
        given = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "logger"}
        given = {name: value for name, value in given.items() if value is not getattr(_Method, name)}
        made = [f"{name}={value!r}" for name, value in (given | {"random_state": settings.seed}).items()]
        asked = {
            name: value for name, value in vars(settings.report).items() if value != vars(Report())[name]
        }
        asked |= {"policy": settings.policy} if settings.policy != Policy() else {}
        arguments = ["X", *["y"] * has_outcome]
        for name, value in (options | asked).items():
            value = value.item() if isinstance(value, np.generic) else value
            is_rows = name in ROLES and not (np.isscalar(value) or value is None)
            arguments.append(f"{name}={name if is_rows else repr(value)}")
        method = "fit_resample" if isinstance(self, Balancer) else "fit"
        return f"{type(self).__name__}({', '.join(made)}).{method}({', '.join(arguments)})"

    def _result(self) -> Result:
        if not hasattr(self, "result_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet.")
        if self.result_ is None:
            raise HoldsNoRowsError(
                "A saved model holds no rows, and this needs them. Ask before saving, or fit again."
            )
        return self.result_

    def _findings(self, labels: dict[str, str] | None) -> Findings:
        result = self._result()
        asked = result.settings.report
        relabelled = replace(asked, labels={**asked.labels, **Report(labels=labels or {}).labels})
        return analyse(replace(result, settings=replace(result.settings, report=relabelled)))

    def report(self, path: str | PathLike[str], labels: dict[str, str] | None = None) -> None:
        """Writes the page, or the Word file if `path` ends in .docx. `labels` add to those of the fit."""
        findings, path = self._findings(labels), Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".docx":
            write_word(findings, charts_of(findings), path)
        else:
            write_text(path, render(findings))

    def figures(
        self, folder: str | PathLike[str] | None = None, labels: dict[str, str] | None = None
    ) -> dict[str, Figure]:
        """The report's charts by name. With a `folder`, each is also saved there as SVG and PNG."""
        charts = charts_of(self._findings(labels))
        if folder is not None:
            for chart in charts:
                chart.save(Path(folder))
        return {chart.name: chart.figure for chart in charts}

    def table_one(self, labels: dict[str, str] | None = None) -> pd.DataFrame:
        """As the report prints it."""
        return table_one(self._findings(labels)).frame()

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        """A notebook shows the estimates and the warnings of a fit, and before one the parameters."""
        if not hasattr(self, "metrics_"):
            return super()._repr_mimebundle_(**kwargs)
        return {"text/plain": repr(self), "text/html": self._repr_html_inner()}

    def _repr_html_inner(self) -> str:
        if not hasattr(self, "metrics_"):
            return super()._repr_html_inner()
        return render_summary(self.study_, self.metrics_, self._warnings or ())

    @property
    def warnings_(self) -> tuple[str, ...]:
        """What the report warns of."""
        if self._warnings is None:
            raise HoldsNoRowsError("This model was saved without its warnings. Read them in its report.")
        return tuple(self._warnings)


class Balancer(_Method):
    """Adds a synthetic partner for each unmatched row. Its parameters are `EffectEstimator`'s."""

    def _settings(self, report: Report, policy: Policy | None) -> Settings:
        """Its table is for another learner, which gains from fresh rows if they can be labelled."""
        settings = super()._settings(report, policy)
        if settings.augment.fresh is not None or settings.augment.self_labelled:
            return settings
        return replace(settings, augment=replace(settings.augment, fresh=FRESH))

    def fit_resample(
        self, X: Any, y: Any = None, *, treatment: Any, labels: dict[str, str] | None = None, **options: Any
    ) -> pd.DataFrame:
        """Real and synthetic rows, with `synthetic` and `weight`. `model` labels the synthetic ones."""
        result = self._run(X, y, treatment, self._settings(Report(labels=labels or {}), None), options)
        self.pairs_ = export.pairs_table(result)
        return export.balanced_table(result)


class EffectEstimator(_Method):
    """Average effects with intervals, and an effect for each row.

    model: a name, a settings object, a scikit-learn learner, an EconML estimator or an nn.Module class.
    augment: "pssam", "gan", "copy", "none", an `Augment`, or anything with fit(X) and sample(n).
    propensity: a `Propensity`, or any scikit-learn classifier.
    matching: a `Matching`.
    trainer: a `Trainer`, with Lightning's options and callbacks.
    logger: any Lightning logger.
    """

    # With scikit-learn's metadata routing on, a search passes the treatment on without being asked to.
    __metadata_request__fit: ClassVar = {"treatment": True, "time": True}
    __metadata_request__score: ClassVar = {"treatment": True, "time": True}

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        treatment: Any,
        subgroups: list[str] | None = None,
        unit: str = "",
        better: str | None = None,
        projection: list[str] | None = None,
        policy: Policy | None = None,
        labels: dict[str, str] | None = None,
        **options: Any,
    ) -> Self:
        """The named keywords are for the report, and with `better` the fit learns a rule as `policy` says.

        The rest are `dataset=table`'s, such as `treated`.
        """
        if y is None:
            raise InputError("y is None. To balance a table that has no outcome, use Balancer.")
        settings = self._settings(
            Report(subgroups or [], unit, better, projection or [], labels or {}), policy
        )
        self.model_ = self._run(X, y, treatment, settings, options).models[0]
        return self

    def estimate(self, name: str | None = None) -> Estimate:
        """Any of `metrics_` that has an interval, such as "ate", "risk_ratio" or "ate[LABEL]".

        Without a name it is the effect that leads the report, which `estimand` fixes in `fit`.
        """
        check_is_fitted(self)
        name = name or lead_key(self.metrics_)
        if f"{name}_se" not in self.metrics_:
            names = [key.removesuffix("_se") for key in self.metrics_ if key.endswith("_se")]
            raise AttributeError(f"This fit has no estimate {name!r}. It has: {', '.join(names) or 'none'}.")
        if needed := unsupported(name, self.metrics_):
            warnings.warn(f"The data don't support {needed}. See the report.", stacklevel=3)
        return Estimate(*(self.metrics_[name + part] for part in ("", "_se", "_low", "_high")))

    @property
    def ate_(self) -> Estimate:
        return self.estimate("ate")

    @property
    def att_(self) -> Estimate:
        return self.estimate("att")

    @property
    def feature_names_in_(self) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self.model_.encoding.columns, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.feature_names_in_)

    @property
    def effects_(self) -> pd.DataFrame:
        """Out-of-fold predictions for the training rows, as in effects.csv."""
        return export.effects_table(self._result())

    @property
    def curves_(self) -> pd.DataFrame:
        """For a time to event, each arm's adjusted risk over time, as in tables/curves.csv."""
        if (survival := self._result().first.survival) is None:
            raise AttributeError("Curves need a time to event, and cross-fitting. Fit with time=.")
        return survival.curves_table(self.study_)

    def _by_arm(self, effects: Floats, X: Any) -> Any:
        if effects.shape[1] == 1:
            return effects[:, 0]
        return pd.DataFrame(
            effects, X.index if isinstance(X, pd.DataFrame) else None, list(self.study_.arms[1:])
        )

    def predict(self, X: Any) -> Any:
        """An effect for each row. With several arms, a frame with a column for each but the control."""
        outcomes = self.predict_outcomes(X)
        return self._by_arm(outcomes[:, 1:] - outcomes[:, :1], X)

    def predict_interval(self, X: Any, level: float = 0.95) -> Any:
        """The low and the high end for each row's effect. They hold this share of rows' effects on average.

        With several arms it is a frame, in which each arm but the control has the columns low and high.
        """
        check_is_fitted(self)
        self._warn_of_odd_rows(X)
        intervals = self.model_.predict_intervals(X, level)
        if intervals.shape[1] == 1:
            return intervals[:, 0]
        ends = {end: self._by_arm(intervals[..., place], X) for place, end in enumerate(("low", "high"))}
        return pd.concat(ends, axis=1).swaplevel(axis=1)[list(self.study_.arms[1:])]

    def predict_outcomes(self, X: Any) -> Floats:
        """A column for each arm, the control first."""
        check_is_fitted(self)
        self._warn_of_odd_rows(X)
        return self.model_.predict_outcomes(X)

    def predict_curves(self, X: Any, times: Any = None) -> Floats:
        """For a time to event, the risks [row, arm, time]. By default the times are those of `curves_`."""
        check_is_fitted(self)
        self._warn_of_odd_rows(X)
        return predict_curves(self.model_, X, times)

    def _warn_of_odd_rows(self, X: Any) -> None:
        for note in self.model_.notes(X):
            warnings.warn(note, stacklevel=3)

    def predict_spread(self, X: Any, draws: int = 100) -> Any:
        """The SD of each effect under Monte Carlo dropout. It is no confidence interval."""
        check_is_fitted(self)
        return self._by_arm(self.model_.predict_spread(X, draws), X)

    def projection(self, covariates: Sequence[str] | str) -> pd.DataFrame:
        """The best linear summary of the effect, indexed by term, or with several arms by arm and term."""
        fit, arms = self._result().first, self.study_.arms
        names = [covariates] if isinstance(covariates, str) else list(covariates)
        tables = {
            arms[arm]: projection_table(fit, names, arm).set_index("term") for arm in range(1, len(arms))
        }
        return pd.concat(tables, names=["arm"]) if arms[2:] else tables[arms[1]]

    def policy(
        self,
        better: str | None = None,
        depth: int = Policy.depth,
        cost: Any = 0.0,
        budget: float | None = None,
    ) -> Rule:
        """A tree that gives each row an arm. `better` is "higher" or "lower", unless `fit` was told.

        `cost` is of treating a row, in the outcome's units, or a dict with one for each arm.
        `budget` is the largest share of the rows that may be treated.
        """
        result = self._result()
        report = Report(better=result.settings.report.better if better is None else better)
        if report.better is None:
            raise InputError(
                'A rule needs to know which outcomes are better. Give better="higher" or "lower".'
            )
        rule = learn_rule(result.first, self.model_, result.study, report, Policy(depth, cost, budget))
        if rule is None:
            raise InputError("A rule needs cross-fitting, and this fit had folds=1. Fit with 2 or more.")
        return rule

    @property
    def rule_(self) -> Rule:
        """The rule that the fit learned, which is saved with the model."""
        check_is_fitted(self)
        if self.model_.rule is None:
            raise AttributeError("This fit learned no rule. Call policy, or fit with better=.")
        return self.model_.rule

    def score(
        self, X: Any, y: Any, *, treatment: Any = None, sample_weight: Any = None, time: Any = None
    ) -> float:
        """The negative R-loss of the predicted effects on these rows. It needs no truth; higher is better."""
        check_is_fitted(self)
        if treatment is None and self.study_.treatment not in as_frame(X).columns:
            raise InputError(
                "score needs treatment=. In a search, keep the treatment as a column of X and give its name "
                "to fit, or call sklearn.set_config(enable_metadata_routing=True)."
            )
        treatment = self.study_.treatment if treatment is None else treatment
        return effect_score(self.study_, self.model_, X, y, treatment, sample_weight, time)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a folder of tensors and JSON, with the estimates but none of the rows."""
        check_is_fitted(self)
        storage.save_models(Path(path), self.study_, [self.model_], self.metrics_, warnings=self._warnings)

    @classmethod
    def load(cls, path: str | PathLike[str], trust: Any = ()) -> Self:
        """From a folder that `save` wrote, or a run folder, whose first replicate it takes.

        A network of your own is imported only if `trust` lists its class or its dotted name.
        """
        saved = storage.load_models(Path(path), trust)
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
        loaded.result_, loaded._warnings = None, saved.warnings
        return loaded
