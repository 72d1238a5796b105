"""What a time to event adds: both measures, curves, numbers at risk, a hazard ratio, and its warnings."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from scipy.optimize import isotonic_regression

from pssam_lightning.analysis.wording import percent
from pssam_lightning.core.study import Study
from pssam_lightning.core.survival import TimeToEvent
from pssam_lightning.core.types import Floats
from pssam_lightning.data.tables.limits import FEW_EVENTS, MIN_AT_RISK
from pssam_lightning.inference.censoring import LEAST_FOLLOWED
from pssam_lightning.inference.crossfit import CrossFit
from pssam_lightning.inference.incidence import Incidence, hazard_ratio
from pssam_lightning.inference.scores import Scores
from pssam_lightning.inference.variance import Estimate
from pssam_lightning.models.follow_up import Curves

UNFOLLOWED = 0.05  # the share of an arm's outcomes that may lie past all follow-up without a warning


@dataclass(frozen=True)
class Survival:
    crossfit: CrossFit  # of the measure that the user chose
    outcome: TimeToEvent
    curves: Curves

    def measure(self, name: str) -> CrossFit:
        """The measure that wasn't chosen has the hazards as its outcome model."""
        return self.crossfit if name == self.outcome.measure else self._other

    @cached_property
    def _other(self) -> CrossFit:
        outcome = replace(self.outcome, measure="rmst" if self.outcome.is_risk else "risk")
        curves = self.curves
        sample = replace(self.crossfit.sample, y=curves.pseudo.of(outcome))
        return self.crossfit.with_outcomes(outcome.value(curves.predicted), sample=sample, outcome=outcome)

    @cached_property
    def hazard_ratios(self) -> dict[int, Estimate | None]:
        """By arm, against the control, in the population that leads."""
        crossfit, horizon = self.crossfit, self.outcome.horizon
        weights = crossfit.weights(crossfit.lead)
        return {arm: hazard_ratio(crossfit.sample, weights, horizon, arm) for arm in range(1, crossfit.arms)}

    def estimates(self, population: str, arm: int) -> dict[str, Estimate]:
        found: dict[str, Estimate] = {}
        for name in ("risk", "rmst"):
            crossfit = self.measure(name)
            found |= crossfit.means(population, arm) | {
                f"{name}_difference": crossfit.effect(population, arm)
            }
        return found

    def horizon_table(self, arm: int) -> pd.DataFrame:
        """Both measures in each population, and the hazard ratio in the one that leads."""
        crossfit = self.crossfit
        rows = [
            (effect, *one) for effect in crossfit.estimands for one in self.estimates(effect, arm).items()
        ]
        rows += [(crossfit.lead, "hazard_ratio", ratio)] if (ratio := self.hazard_ratios[arm]) else []
        tests = {
            (effect, f"{name}_difference"): self.measure(name).scores(effect).p_value(arm)
            for effect in crossfit.estimands
            for name in ("risk", "rmst")
        }
        return pd.DataFrame(
            {"effect": effect, "measure": name, **asdict(estimate), "supported": crossfit.allows(effect)}
            | {"p": tests.get((effect, name), np.nan)}
            for effect, name, estimate in rows
        )

    def _risk_at(self, step: int, share: float) -> Scores:
        """The final model's departure from the hazards is phased in, so that a curve ends at the estimate."""
        last, curves = self.measure("risk"), self.curves
        outcomes = curves.predicted[..., step] + share * (last.outcomes - curves.predicted[..., -1])
        y = (
            last.sample.y
            if step == len(self.outcome.grid) - 1
            else curves.pseudo.risks[:, step].astype(float)
        )
        return last.scores_of_part(self.crossfit.lead, y, outcomes, share)

    def _risks(self) -> Floats:
        """[time, arm, 3]: each risk and its interval, in the population that leads."""
        reached, risks = self.curves.predicted.mean((0, 1), dtype=float), []
        for step, share in enumerate(reached / reached[-1]):
            scores = self._risk_at(step, share)
            risks.append(
                [(one.value, one.low, one.high) for one in map(scores.mean, range(self.crossfit.arms))]
            )
        return np.array(risks)

    def curves_table(self, study: Study) -> pd.DataFrame:
        """The true curves rise, so a projection onto rising curves takes none further from them."""
        sample, grid, risks = self.crossfit.sample, np.array(self.outcome.grid), self._risks()
        tables = []
        for arm, label in enumerate(study.arms):
            own = sample.take((sample.t == arm) & sample.observed)
            crude = Incidence.of(own, self.outcome.horizon).at(grid)
            risks[crude == 0, arm, :2] = 0
            columns = {
                name: np.append(isotonic_regression(values[:-1]).x.clip(0, values[-1]), values[-1])
                for name, values in zip(("risk", "low", "high"), risks[:, arm].T, strict=True)
            }
            at_risk = len(own) - np.searchsorted(np.sort(own.follow_up[0]), grid)
            tables.append(
                pd.DataFrame({"arm": label, "time": grid, **columns, "crude": crude, "at_risk": at_risk})
            )
        return pd.concat(tables, ignore_index=True)

    def at_risk_table(self, study: Study) -> pd.DataFrame:
        """Counts of rows at round times: those still followed, and those that have had the event."""
        sample, horizon = self.crossfit.sample.take(self.crossfit.sample.observed), self.outcome.horizon
        ticks = np.round(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, horizon), 12)
        time, events = sample.follow_up[0], self.outcome.events(sample) > 0
        return pd.DataFrame(
            {"arm": label, "time": tick, "at_risk": np.sum((time >= tick) & (sample.t == arm))}
            | {"events": np.sum((time <= tick) & events & (sample.t == arm))}
            for arm, label in enumerate(study.arms)
            for tick in (*ticks[ticks < 0.88 * horizon], horizon)
        )

    def tables(self, study: Study) -> dict[str, pd.DataFrame]:
        return {"curves": self.curves_table(study), "at_risk": self.at_risk_table(study)}

    def warnings(self, study: Study) -> list[str]:
        sample, found = self.crossfit.sample, []
        staying, lost = (
            np.bincount(sample.t, rows)
            for rows in (sample.follow_up[0] >= self.outcome.horizon, self.outcome.lost(sample))
        )
        for arm, events in enumerate(self.crossfit.events):
            where = f"with {study.treatment} = {study.arms[arm]}"
            if events < FEW_EVENTS:
                found.append(
                    f"Few events: {events:.0f} by the horizon {where}. The intervals may be too narrow."
                )
            if lost[arm] and staying[arm] < MIN_AT_RISK:
                found.append(
                    f"Few at risk: {staying[arm]:.0f} at the horizon {where}. The restricted mean can bear "
                    "that, but don't quote the risk at the horizon."
                )
            own = sample.t == arm
            share = float(np.average(self.curves.pseudo.hidden[own], weights=sample.weight[own]))
            if share > UNFOLLOWED:
                found.append(
                    f"Thin follow-up: an estimated {percent(share)} of rows {where} outlast the time when "
                    f"under {LEAST_FOLLOWED:.0%} of rows like them are still followed. For those the "
                    "estimate leans on the hazard model, and its interval may be too narrow. Choose an "
                    "earlier dataset.horizon."
                )
        return found
