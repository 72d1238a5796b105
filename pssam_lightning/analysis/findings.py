"""Everything that the report shows, computed from a finished run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pssam_lightning.analysis import answer, estimates, methods, narrative, unadjusted
from pssam_lightning.analysis.balance import Balance, balance, worst_first
from pssam_lightning.analysis.benefit import Benefit, Grouping, benefit
from pssam_lightning.analysis.characteristics import Characteristic, characteristics, outcomes_table
from pssam_lightning.analysis.confounding import sensitivity_table
from pssam_lightning.analysis.loss import loss_scenarios, loss_table
from pssam_lightning.analysis.metrics import KEYS, arm_key
from pssam_lightning.analysis.names import Names
from pssam_lightning.analysis.projection import projection_table
from pssam_lightning.analysis.results import Result
from pssam_lightning.analysis.rows import missing_table, rows_table
from pssam_lightning.analysis.support import regions_table, support_warnings, unseen_table, verdict
from pssam_lightning.analysis.synthetic import Likeness, likeness
from pssam_lightning.analysis.wording import Units
from pssam_lightning.core.privacy import shareable, withheld
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.inference.support import Support
from pssam_lightning.models.rule import Rule
from pssam_lightning.settings import Settings

MODEL_TABLES = ("blend", "components")  # the others may have a row for each patient
MOST_COVARIATES, OF_A_WIDE_TABLE = 100, 30  # in Table 1


@dataclass(frozen=True)
class Contrast:
    """One arm against the control."""

    arm: int
    label: str
    finding: str
    tables: dict[str, pd.DataFrame]
    balance: Balance
    benefit: Benefit | None


@dataclass(frozen=True)
class Findings:
    """`sentence`, `warnings` and `tables` are the summary. Nothing in `tables` describes a single row.

    The tables have the data's own names. All else is for a reader, and has the labels of `names`.
    """

    study: Study
    names: Names
    arms: list[str]  # as the heads of columns
    features: list[str]
    covariates: tuple[int, int]  # how many Table 1 has, and of how many
    characteristics: list[Characteristic]
    settings: Settings
    sentence: str
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    withheld: tuple[str, ...]  # the full text of those that single somebody out, for the terminal alone
    tables: dict[str, pd.DataFrame]
    units: Units
    support: Support
    contrasts: list[Contrast]
    rule: Rule | None
    likeness: Likeness | None
    methods: str
    results: str
    command: str
    provenance: dict[str, str]

    @property
    def title(self) -> str:
        study = self.study
        return (
            f"Balance by {study.treatment}"
            if study.outcome is None
            else f"Effect of {study.treatment} on {study.outcome}"
        )

    @property
    def changed(self) -> str:
        """What the treatment changes. A horizon reads better in its unit than by its column."""
        kind, unit = self.study.kind, self.settings.report.unit
        phrase = kind.phrase(str(self.study.outcome))
        if isinstance(kind, TimeToEvent) and unit:
            return f"{''.join(phrase.rsplit(f'{kind.time} = ', 1))} {unit}"
        return phrase

    def versus(self, contrast: Contrast) -> str:
        """What ends a heading where there are several arms."""
        return f": {self.study.arms[contrast.arm]} against {self.study.arms[0]}" * (len(self.contrasts) > 1)


def warnings_of(result: Result, balances: Sequence[Balance] = ()) -> tuple[str, ...]:
    """The one list that the report, the terminal, sweeps and Python all give. Files get its `shareable`."""
    study, fit = result.study, result.first
    found = [*result.settings.trainer.cautions, *support_warnings(study, fit.replicate.encoding, fit.support)]
    if result.settings.report.subgroups and fit.crossfit is None:
        needs = "an outcome" if study.outcome is None else "cross-fitting, with folds of 2 or more"
        found.append(f"report.subgroups is left unused, since effects in subgroups need {needs}.")
    # Under known chances any imbalance is chance, which the interval allows for.
    by_chance = fit.replicate.train.known_propensity is not None
    for arm, label in enumerate(() if by_chance else study.arms[1:], 1):
        own = balances[arm - 1] if balances else balance(fit, arm)
        versus = f", for {label} against {study.arms[0]}" if len(study.arms) > 2 else ""
        found += answer.balance_warnings(own, study.outcome is not None, versus)
    if fit.crossfit:
        found += answer.precision_warnings(study, fit.replicate.train, fit.crossfit)
        found += answer.augmentation_warnings(fit.crossfit, fit.unaugmented_crossfit or fit.crossfit)
    if fit.survival:
        found += fit.survival.warnings(study)
    return tuple(dict.fromkeys([*found, *study.warnings, *result.warnings]))


def analyse(result: Result) -> Findings:
    """Of the first replicate."""
    study, fit, units = result.study, result.first, _units(result)
    contrasts = [_contrast(result, units, arm) for arm in range(1, len(study.arms))]
    alike = None if fit.balanced.synthetic is None else likeness(fit, fit.balanced.synthetic)
    tables = {
        **_joined(contrasts),
        **(
            {"contrasts": estimates.contrasts_table(study, fit.crossfit)}
            if fit.crossfit and contrasts[1:]
            else {}
        ),
        "regions": regions_table(study, fit.replicate.encoding, fit.support),
        "unseen": unseen_table(study, fit.replicate.encoding, fit.support),
        **(fit.survival.tables(study) if fit.survival else {}),
        **({"policy": result.rule.table()} if result.rule else {}),
        "rows": rows_table(study, fit.replicate),
        **({"outcomes": outcomes_table(study, fit.replicate.train)} if study.outcome is not None else {}),
        "loss": loss_table(study, fit.replicate.train),
        "missing": missing_table(study, fit.replicate),
        **({"synthetic": _by_column(alike.features, result)} if alike else {}),
        **{name: fit.tables[name] for name in MODEL_TABLES if name in fit.tables},
        "benchmark": _scores(result),
    }
    said = [contrast.finding for contrast in contrasts]
    said += ["There is no outcome, so no effect is estimated."] * (study.outcome is None)
    warnings = warnings_of(result, [contrast.balance for contrast in contrasts])
    names, encoding, described = result.names, fit.replicate.encoding, _described(result, contrasts)
    shown, sentence = names.shown(study), answer.sentence(result, fit.support, " ".join(said))
    return Findings(
        study=shown,
        names=names,
        arms=names.arms(study),
        features=names.features(encoding),
        covariates=(len(described), len(encoding.columns)),
        characteristics=characteristics(fit.replicate.train, encoding, names, described),
        settings=result.settings,
        sentence=sentence,
        warnings=shareable(warnings),
        notes=shareable([*study.notes, *fit.notes]),
        withheld=withheld([*warnings, *study.notes]),
        tables={name: table for name, table in tables.items() if len(table)},
        units=units,
        support=fit.support,
        contrasts=contrasts,
        rule=result.rule and replace(result.rule, treatment=shown.treatment, arms=list(shown.arms)),
        likeness=alike,
        methods=methods.paragraph(result, fit.support) if encoding.columns else unadjusted.paragraph(result),
        results=_results(result, units, tables, contrasts),
        command=result.command,
        provenance=methods.provenance(result),
    )


def _described(result: Result, contrasts: Sequence[Contrast]) -> list[str]:
    """The covariates of Table 1: all, or of a wide table those that are least balanced in some sample."""
    encoding = result.first.replicate.encoding
    if len(encoding.columns) <= MOST_COVARIATES:
        return list(encoding.columns)
    gaps = pd.concat([one.balance.features.filter(regex="^smd_") for one in contrasts], axis=1).abs()
    return worst_first(gaps.groupby(np.array(encoding.sources)).max())[:OF_A_WIDE_TABLE].tolist()


def _results(
    result: Result, units: Units, tables: dict[str, pd.DataFrame], contrasts: Sequence[Contrast]
) -> str:
    study, support = result.names.shown(result.study), result.first.support
    parts = narrative.rows_and_outcomes(study, tables, result.settings.report.unit) + verdict(study, support)
    for one in contrasts:
        found = one.arm, one.tables, one.balance, one.benefit
        parts += (
            narrative.comparison(study, support, units, *found) if result.first.crossfit else [one.finding]
        )
    return " ".join(parts)


def _contrast(result: Result, units: Units, arm: int) -> Contrast:
    study, fit = result.names.shown(result.study), result.first
    balanced, tables = balance(fit, arm), {}
    if crossfit := fit.crossfit:
        finding = answer.effect_finding(study, crossfit, units, arm)
        tables["estimates"] = estimates.estimates_table(fit, crossfit, arm)
        if fit.survival:
            tables["horizon"] = fit.survival.horizon_table(arm)
        else:
            tables[f"{study.kind.average}s"] = estimates.means_table(crossfit, arm)
        tables["sensitivity"] = sensitivity_table(crossfit, arm)
        tables["loss_scenarios"] = loss_scenarios(crossfit, arm)
        if names := result.settings.report.projection:
            tables["projection"] = projection_table(fit, names, arm)
    elif fit.outcomes is not None:
        table = tables["estimates"] = estimates.in_sample_table(fit, fit.outcomes, arm)
        finding = answer.in_sample_finding(study, fit.support, table.value[table.final].iloc[0], units, arm)
    else:
        finding = answer.balance_finding(study, balanced, arm)
    varying = None if fit.outcomes is None else benefit(fit, fit.outcomes, arm)
    tables |= {
        "table1": _by_column(balanced.features, result),
        "overlap": balanced.summary,
        **(_benefit_tables(varying) if varying else {}),
    }
    tables = {name: table for name, table in tables.items() if len(table)}
    if varying:
        varying = replace(varying, subgroups=[_labelled(one, result.names) for one in varying.subgroups])
    return Contrast(arm, result.study.arms[arm], finding, tables, balanced, varying)


def _by_column(features: pd.DataFrame, result: Result) -> pd.DataFrame:
    """A table with a row for each feature, in the order of the user's columns."""
    return features.take(result.first.replicate.encoding.given_order).reset_index(drop=True)


def _labelled(grouping: Grouping, names: Names) -> Grouping:
    groups = [names.level(grouping.name, group) for group in grouping.table.get("group", [])]
    return replace(grouping, name=names.variable(grouping.name), table=grouping.table.assign(group=groups))


def _joined(contrasts: Sequence[Contrast]) -> dict[str, pd.DataFrame]:
    """With several arms, each table has theirs one under another."""
    if len(contrasts) == 1:
        return contrasts[0].tables
    joined = {}
    for name in dict.fromkeys(name for contrast in contrasts for name in contrast.tables):
        parts = {one.label: one.tables[name] for one in contrasts if name in one.tables}
        joined[name] = pd.concat(parts, names=["arm"]).reset_index(level="arm").reset_index(drop=True)
    return joined


def _units(result: Result) -> Units:
    real, crossfit = result.first.replicate.train, result.first.crossfit
    resolution = float(np.nanstd(real.y) / np.sqrt(len(real))) if real.observed.any() else 1.0
    if crossfit:
        resolution = crossfit.effect(crossfit.lead).se
    if result.study.kind.is_risk:
        return Units("percentage points", 100, resolution)
    return Units(result.settings.report.unit, 1, resolution)


def _benefit_tables(varying: Benefit) -> dict[str, pd.DataFrame]:
    splits = [
        grouping.table.assign(p_value=grouping.p_value)
        for grouping in (varying.quintiles, *varying.subgroups)
        if grouping and len(grouping.table)
    ]
    return {
        "predicted_effects": varying.percentiles,
        "groups": pd.concat([split.astype({"p_value": float}) for split in splits] or [pd.DataFrame()]),
        "drivers": varying.drivers,
        "ranking": varying.areas,
        "targeting": varying.curves,
    }


def _scores(result: Result) -> pd.DataFrame:
    """A benchmark's errors against the truth, and the effects' means where there are several replicates."""
    keys = ["pehe", "ate_error", "noisy_mae", "att_error", "policy_risk", "att_plugin"]
    if len(result.scores) > 1:
        support, arms = result.first.support, range(1, len(result.study.arms))
        effects = [KEYS[effect][0] for effect in support.estimands if support.allows(effect)]
        keys += [arm_key(effect, result.study, arm) for effect in effects for arm in arms]
    scores = result.scores.filter(keys).dropna(axis=1, how="all")
    table = pd.DataFrame({"mean": scores.mean(), "sd": scores.std(), "replicates": scores.count()})
    return table.reset_index(names="metric")
