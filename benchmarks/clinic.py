"""A simulated clinic whose table keeps rules of many kinds, and the check of any rows against them."""

import numpy as np
import pandas as pd
from scipy.special import expit

WARDS = 7
BANDS = [0, 18.5, 25, 30, np.inf], ["low", "normal", "high", "obese"]


def patients(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The covariates, and a treatment that depends on them."""
    rng = np.random.default_rng(seed)

    def coin(chance: float | np.ndarray) -> np.ndarray:
        return (rng.random(rows) < chance).astype(int)

    age, female, drinker = rng.integers(18, 90, rows), coin(0.5), coin(0.6)
    bmi, nights = rng.normal(26, 4.5, rows).round(1), 1 + rng.poisson(np.exp(rng.normal(1.5, 0.6, rows)))
    table = pd.DataFrame({"age": age, "female": female, "drinker": drinker, "bmi": bmi, "nights": nights})
    table["prostate"] = (1 - female) * coin(expit((age - 75) / 12))
    table["retired"] = (age >= 60) * coin(0.8)
    table["drinks"] = drinker * (1 + rng.poisson(6, rows))
    table["size"] = pd.cut(bmi, BANDS[0], labels=BANDS[1]).astype(str)
    table["icu_nights"] = rng.binomial(nights, rng.beta(1, 2, rows))
    table["onset"] = np.where(coin(0.15), np.nan, (age * rng.uniform(0.5, 1, rows)).round())
    table["heart"], table["lung"] = coin(expit((age - 70) / 20)), coin(0.25)
    table["chronic"] = table.heart | table.lung
    table["day_visits"], table["night_visits"] = rng.poisson(4, rows), rng.poisson(2, rows)
    table["visits"] = table.day_visits + table.night_visits
    ward = rng.choice(WARDS, rows, p=rng.dirichlet(np.full(WARDS, 4)))
    table = table.join(pd.get_dummies(ward, prefix="ward", dtype=int))
    return table, coin(expit((age - 55) / 25 + (bmi - 26) / 10 + 0.5 * table.chronic.to_numpy() - 1.3))


def broken_rules(table: pd.DataFrame) -> pd.DataFrame:
    """[row, rule]"""
    return pd.DataFrame(
        {
            "implication": (table.female == 1) & (table.prostate == 1),
            "flag above a threshold": (table.retired == 1) & (table.age < 60),
            "zero that follows a flag": (table.drinks > 0) != (table.drinker == 1),
            "band": pd.cut(table.bmi, BANDS[0], labels=BANDS[1]).astype(str) != table["size"],
            "ordering": table.icu_nights > table.nights,
            "ordering with gaps": table.onset > table.age,
            "either of two flags": (table.heart + table.lung > 0) != (table.chronic == 1),
            "total": table.visits != table.day_visits + table.night_visits,
            "one-hot set": table.filter(like="ward_").sum(axis=1) != 1,
        }
    )
