"""What a reader of the results should know about the covariates, though it doesn't stop the run."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pandas as pd

from pssam_lightning.core.privacy import RARE, Private, shareable
from pssam_lightning.core.sample import Cohort
from pssam_lightning.core.study import Study
from pssam_lightning.data.tables import cells, missing_codes
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.data.tables.features import Labels, Numbers
from pssam_lightning.data.tables.roles import Roles


def count_missing(cohort: Cohort, encoding: Encoding) -> dict[str, int]:
    incomplete = [
        part for part in encoding.parts if (part.blank if isinstance(part, Labels) else part.indicator)
    ]
    return {part.name: part.missing_and_unseen(cohort.covariates[part.name])[0] for part in incomplete}


def notes(cohort: Cohort, encoding: Encoding) -> Iterator[str]:
    if not encoding.parts:
        yield (
            "There are no covariates, so the adjusted estimates are the plain ones. Baseline covariates that "
            "predict the outcome would narrow the intervals."
        )
    constant, copies = [], []
    first: dict[bytes, str] = {}
    for part, span in zip(encoding.parts, encoding.spans, strict=True):
        features = cohort.x[:, span]
        if (features == features[0]).all():
            constant.append(part.name)
            continue
        digest = hashlib.sha256((features.round(3) + 0.0).tobytes()).digest()
        if first.setdefault(digest, part.name) != part.name:
            copies.append(f"{part.name} = {first[digest]}")
    labelled = [part for part in encoding.parts if isinstance(part, Labels)]
    kinds = {
        "Constant in the rows used, so they adjust for nothing": constant,
        "Duplicated columns, which add nothing": copies,
        f"Labels with under {RARE} rows were pooled in": [part.name for part in labelled if part.pooled],
        "Read as a label of its own, as a missing value would be": [
            f"{part.name}: {label}"
            for part in labelled
            for label in part.labels + part.pooled
            if cells.fold(label) in cells.MISSING
        ],
        "Read as numbers despite a few value labels; name categories in dataset.categorical": [
            name for name, recoding in encoding.recodings.items() if recoding.codes
        ],
        "Read as numbers despite leading zeros; name codes in dataset.categorical": [
            part.name
            for part in encoding.parts
            if isinstance(part, Numbers)
            and not part.binary
            and not cells.holds_numbers(cohort.covariates[part.name])
        ],
    }
    yield from (f"{kind}: {cells.quote(names)}." for kind, names in kinds.items() if names)


def warnings(cohort: Cohort, encoding: Encoding, study: Study, roles: Roles) -> Iterator[str]:
    one_arm, merged, wild, coded = [], {}, {}, {}
    for part in encoding.parts:
        if isinstance(part, Numbers) and not part.binary:
            if (part.floor, part.ceiling) != (None, None):
                values = part.wild(cohort.covariates[part.name])
                wild[f"{part.name}: {len(values):,}"] = f"{values[abs(values).argmax()]:g}"
            elif roles.missing.get(part.name) != ():
                coded[part.name] = missing_codes.suspect_numbers(
                    cells.read_numbers(cohort.covariates[part.name])[0]
                )
            continue
        column = cohort.covariates[part.name]
        places, labels = cells.read_labels(column)
        counts = np.zeros((len(labels) + 1, len(study.arms)), dtype=int)
        np.add.at(counts, (places + 1, cohort.t), 1)
        for place in np.flatnonzero((counts > 0).sum(1) == 1):
            size, arm = counts[place].sum(), study.arm_names[counts[place].argmax()]
            label, count = ["missing", *labels][place], f"({size:,} {arm})"
            hidden = f"'{part.name}: {label}' {count}" if size >= RARE else f"a rare value of '{part.name}'"
            one_arm.append((size, Private(f"'{part.name}: {label}' {count}", hidden)))
        if not cells.holds_numbers(column) and cells.count_distinct(column) > len(labels):
            merged[part.name] = _merged_spellings(part.name, column)
    if wild:
        start = "Values far from the rest of their column were capped for the models and the SMDs"
        advice = "If they are codes for missing values, list them in dataset.missing."
        examples = cells.quote(f"{count} such as {value}" for count, value in wild.items())
        yield Private(f"{start}: {examples}. {advice}", f"{start}: {cells.quote(wild)}. {advice}")
    if coded := {name: codes for name, codes in coded.items() if codes}:
        shown = [f"{name}: {', '.join(map(cells.spell, codes))}" for name, codes in coded.items()]
        name = next(iter(coded))
        start = "Read as numbers, though they look like codes for a missing value"
        advice = missing_codes.settling(name, coded[name], roles.missing.get(name, ()))
        yield Private(
            f"{start}: {cells.quote(shown)}. {advice}",
            f"{start}: some values of {cells.quote(coded)}. If they are, list them in dataset.missing.",
        )
    if one_arm:
        shown = [text for _, text in sorted(one_arm, reverse=True)[:8]]
        more = f" and {len(one_arm) - 8:,} more" if len(one_arm) > 8 else ""
        start = "Seen in one arm only, so these rows have no like in another"
        yield Private(f"{start}: {', '.join(shown)}{more}.", f"{start}: {', '.join(shareable(shown))}{more}.")
    if merged := {name: groups for name, groups in merged.items() if groups}:
        start = "Read as one label, since only case or spelling differs"
        spellings = cells.quote(group for groups in merged.values() for group in groups)
        yield Private(f"{start}: {spellings}.", f"{start}: some values of {cells.quote(merged)}.")
    if study.kind.classes:
        for code, arm in enumerate(study.arms):
            if np.ptp(cohort.y[(cohort.t == code) & cohort.observed]) == 0:
                yield f"Every row of arm '{arm}' has the same outcome, so its risk is very uncertain."
    if roles.allowed:
        yield f"Not checked for leaks, as dataset.allow_leaks asks: {cells.quote(sorted(roles.allowed))}."


def _merged_spellings(name: str, column: pd.Series) -> list[str]:
    """Case can matter, as in the genotypes AA, Aa and aa."""
    groups: dict[str, set[str]] = {}
    for value in column.dropna().unique():
        groups.setdefault(cells.fold(value), set()).add(cells.spell(value))
    return [f"{name}: {' / '.join(sorted(group))}" for group in groups.values() if len(group) > 1]
