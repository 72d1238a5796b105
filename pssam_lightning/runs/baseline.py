"""Which row of a comparison the others are tested against."""

from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from pssam_lightning.errors import InputError
from pssam_lightning.runs.config import Config, work
from pssam_lightning.settings.plugins import TARGET


@dataclass(frozen=True)
class Baseline:
    """A value of one key. The rows that differ in that key are tested against those that have it."""

    key: str = "augment"  # a group such as `model`, or any dotted key
    value: str = "none"

    @classmethod
    def find(cls, text: str, configs: Sequence[Config]) -> Baseline:
        """From `KEY=VALUE`, or from the name of a model, an augmenter or an experiment."""
        key, equals, value = text.partition("=")
        readings = (
            [cls(key, value)]
            if equals
            else [cls(group, text) for group in ("model", "augment", "experiment")]
        )
        for baseline in readings:
            if any(baseline.holds(work(config)) for config in configs):
                return baseline
        raise InputError(
            f"baseline={text} matches no job of the sweep. Name one of its models, as in baseline=tarnet, "
            "or a setting, as in baseline=model.steps=30."
        )

    def __str__(self) -> str:
        return f"{self.key}={self.value}"

    def holds(self, settings: Config) -> bool:
        keys = [key for key in (self.key, f"{self.key}.name", f"{self.key}.{TARGET}") if key in settings]
        return any(settings[key] == self.value or _spells(self.value, settings[key]) for key in keys)

    def others(self, settings: Config) -> Config:
        """The settings that a row and its baseline must share."""
        # A preset may choose the labeller by the model, and a plug-in's code comes with the plug-in.
        free = (f"{self.key}.", "code_sha256.", *["augment.labeller."] * (self.key == "model"))
        return {key: value for key, value in settings.items() if not f"{key}.".startswith(free)}


def _spells(text: str, value: object) -> bool:
    try:
        return float(text) == value if isinstance(value, float) else yaml.safe_load(text) == value
    except ValueError, yaml.YAMLError:
        return False
