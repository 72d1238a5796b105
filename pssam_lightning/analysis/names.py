"""What a reader sees in place of a column's name or a code: the file's labels, and the user's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from pssam_lightning.core.study import Study
from pssam_lightning.data.tables import cells
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.errors import InputError

LONGEST_ROLE = 45  # characters; a file's label beyond that is a questionnaire's item, and fits no sentence


@dataclass(frozen=True)
class Names:
    variables: dict[str, str]  # by column
    levels: dict[tuple[str, str], str]  # by column and value

    @classmethod
    def of(cls, study: Study, encoding: Encoding, labels: Mapping[str, str]) -> Names:
        """`labels` is `report.labels`. Each key is a column, or a column and a value as in sex=1."""
        values = _values(study, encoding)
        variables = {
            column: label
            for column, label in study.labels.items()
            if column in encoding.columns or len(label) <= LONGEST_ROLE
        }
        columns, levels = cells.Lookup(values), {}
        for key, label in labels.items():
            name, equals, value = str(key).partition("=")
            if not equals or columns.positions(key):
                variables[_column(key, values)] = label
                continue
            column = _column(name, values)
            if not (found := cells.Lookup(values[column]).positions(value.strip())):
                has = f"has {cells.quote(values[column])}" if values[column] else "is read as numbers"
                raise InputError(f"report.labels names '{key}', but '{column}' {has}.")
            levels[column, values[column][found[0]]] = label
        names = cls(variables, levels)
        if len(set(names.shown(study).arms)) < len(study.arms):
            raise InputError(f"report.labels gives two arms of '{study.treatment}' the same name.")
        return names

    def variable(self, column: str) -> str:
        return self.variables.get(column, column)

    def level(self, column: str, value: str) -> str:
        return self.levels.get((column, value), value)

    def features(self, encoding: Encoding) -> list[str]:
        """Each encoded feature's name."""
        shown = []
        for part, span in encoding.in_feature_order:
            name, levels, width = self.variable(part.name), part.levels, span.stop - span.start
            if not levels:
                shown += [name, f"{name}: missing"][:width]
            elif levels == ("0", "1") and (part.name, "1") not in self.levels:
                shown.append(name)
            else:
                shown += [f"{name}: {self.level(part.name, one)}" for one in levels[len(levels) - width :]]
        return shown

    def arms(self, study: Study) -> list[str]:
        """As the heads of columns. A code, or a yes, means nothing without the treatment's name."""
        shown = self.shown(study)
        return [
            arm
            if cells.as_number(arm) is None and cells.as_flag(arm) is None
            else f"{shown.treatment} = {arm}"
            for arm in shown.arms
        ]

    def shown(self, study: Study) -> Study:
        """The study as sentences name it."""
        study = study.shareable()
        return replace(
            study,
            treatment=self.variable(study.treatment),
            outcome=study.outcome and self.variable(study.outcome),
            arms=tuple(self.level(study.treatment, arm) for arm in study.arms),
            kind=study.kind.renamed(self.variable, partial(self.level, str(study.outcome))),
        )


def _values(study: Study, encoding: Encoding) -> dict[str, tuple[str, ...]]:
    """The columns that the report shows, each with its labels."""
    values = {part.name: part.levels for part in encoding.parts} | {study.treatment: study.arms}
    return values | ({} if study.outcome is None else study.kind.columns(study.outcome))


def _column(name: str, columns: Mapping[str, object]) -> str:
    try:
        return cells.find_column(name, columns)
    except InputError as error:
        raise InputError(
            f"report.labels must name covariates, the treatment, the outcome or the time. {error}"
        ) from None
