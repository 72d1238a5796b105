"""Saved models: one JSON index and one file of tensors. Loading runs only code that the caller trusts.

The tensors' file is named after its checksum, and the index is written last. So a save that is cut
short leaves the earlier model as it was.
"""

import hashlib
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch

from pssam_lightning.core.privacy import shareable
from pssam_lightning.core.study import Study
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.errors import InputError
from pssam_lightning.files import whole_file, write_text
from pssam_lightning.models.arm_means import outcome_learner
from pssam_lightning.models.base import State
from pssam_lightning.models.extent import Extent
from pssam_lightning.models.hazards import HazardLearner
from pssam_lightning.models.model import Model
from pssam_lightning.models.propensity import PropensityLearner
from pssam_lightning.models.rule import Rule
from pssam_lightning.models.uncertainty import Uncertainty
from pssam_lightning.nn.isolation import torch_defaults
from pssam_lightning.runs.migrations import migrated
from pssam_lightning.settings import Settings
from pssam_lightning.settings.plugins import plain, trusted

FORMAT = "pssam-lightning"
FORMAT_VERSION = 3
INDEX = "model.json"
RUN_SUBFOLDER = "model"
PARTS = ("propensity", "outcome", "hazards")
TENSORS = re.compile(r"tensors-[0-9a-f]{16}\.pt")


@dataclass(frozen=True)
class Saved:
    study: Study
    models: tuple[Model, ...]
    metrics: dict[str, float]
    numbers: tuple[int, ...]  # of the models' replicates
    warnings: list[str] | None  # None if the release that saved it kept none


def save_models(
    folder: str | Path,
    study: Study,
    models: Sequence[Model],
    metrics: Mapping[str, float],
    numbers: Sequence[int] | None = None,
    warnings: Sequence[str] | None = None,
) -> None:
    """Save into `folder`, replacing a model saved there before and touching nothing else.

    The replicates' `numbers` count from the settings' first replicate unless they are given.
    """
    folder, first = Path(folder), models[0].settings.first_replicate
    packer = _Packer()
    content: dict[str, Any] = {
        "study": study.shareable().to_dict(),
        "metrics": dict(metrics),
        "warnings": None if warnings is None else shareable(warnings),
        "numbers": list(numbers or range(first, first + len(models))),
        "models": [
            {
                "settings": plain(model.settings),
                "encoding": model.encoding.shareable().to_dict(),
                "extent": model.extent and asdict(model.extent),
                "uncertainty": model.uncertainty and asdict(model.uncertainty),
                "rule": model.rule and model.rule.to_dict(),
                "propensity": packer.add(model.propensity.state()),
                "outcome": None if model.outcome is None else packer.add(model.outcome.state()),
                "hazards": model.hazards and packer.add(model.hazards.state()),
            }
            for model in models
        ],
    }
    tensors = packer.to_bytes()
    content["tensors_sha256"] = _sha256(tensors)
    index = {"format": FORMAT, "format_version": FORMAT_VERSION, "sha256": _checksum(content)}
    _check_replaceable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    path = _tensors_path(folder, content)
    with whole_file(path) as draft:
        draft.write_bytes(tensors)
    write_text(folder / INDEX, _to_json({**index, "content": content}))
    for earlier in folder.iterdir():
        if earlier != path and TENSORS.fullmatch(earlier.name):
            earlier.unlink()


@torch_defaults()
def load_models(folder: str | Path, trust: Any = ()) -> Saved:
    """Load onto the CPU, from a model's folder or a run folder. `trust` lists networks, or their names."""
    folder = Path(folder)
    if not (folder / INDEX).is_file():
        if not (folder / RUN_SUBFOLDER / INDEX).is_file():
            raise InputError(f"{folder} holds no saved model. Give a model's folder or a finished run's.")
        folder /= RUN_SUBFOLDER
    try:
        return _load(folder, list(trust) if isinstance(trust, list | tuple | set) else [trust])
    except InputError:
        raise
    except (FileNotFoundError, LookupError, TypeError, ValueError, RuntimeError, UnpicklingError) as error:
        raise InputError(
            f"The model in {folder} is damaged or incomplete. Copy it again, or train it again."
        ) from error


def _load(folder: Path, trust: Sequence[Any]) -> Saved:
    index = json.loads((folder / INDEX).read_bytes())
    if index["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"The model in {folder} has format version {index['format_version']}, which is newer than "
            f"this release reads ({FORMAT_VERSION}). Upgrade pssam-lightning."
        )
    content = index["content"]
    if _checksum(content) != index["sha256"]:
        raise ValueError("the index doesn't match its checksum")
    tensors = _tensors_path(folder, content).read_bytes()
    if _sha256(tensors) != content["tensors_sha256"]:
        raise ValueError("the tensors don't match their checksum")
    flat = torch.load(io.BytesIO(tensors), map_location="cpu", weights_only=True)
    for entry in content["models"]:
        entry |= {part: _unpack(places, flat) for part, places in entry.items() if part in PARTS and places}
    content = migrated(content, index["format_version"])
    study = Study.from_dict(content["study"])
    models = tuple(_model(entry, study, trust) for entry in content["models"])
    return Saved(study, models, content["metrics"], tuple(content["numbers"]), content["warnings"])


def _model(entry: Mapping[str, Any], study: Study, trust: Sequence[Any]) -> Model:
    values, encoding = entry["settings"], Encoding.from_dict(entry["encoding"])
    if entry["outcome"] is not None:
        values = values | {"model": _with_networks(values["model"], trust)}
    settings, task = Settings.from_dict(values), study.task(encoding.layout)
    propensity = PropensityLearner(settings.propensity, task).restore(entry["propensity"])
    outcome = entry["outcome"] and outcome_learner(settings.model, task).restore(entry["outcome"])
    extent = entry["extent"] and Extent(**entry["extent"])
    hazards = entry["hazards"] and HazardLearner(task).restore(entry["hazards"])
    uncertainty = entry["uncertainty"] and Uncertainty(**entry["uncertainty"])
    rule = entry["rule"] and Rule.from_dict(entry["rule"], encoding)
    return Model(settings, encoding, task, propensity, outcome, extent, hazards, uncertainty, rule)


def _with_networks(model: dict[str, Any], trust: Sequence[Any]) -> dict[str, Any]:
    """Prediction needs no other plug-in, so the rest stay as names."""
    if "network" in model:
        return model | {"network": trusted(model["network"], trust)}
    if "candidates" in model:
        return model | {
            "candidates": {k: one and _with_networks(one, trust) for k, one in model["candidates"].items()}
        }
    return model


class _Packer:
    """Joins tensors into one for each dtype.

    That drops the rest of any stack that they are views of, and spares torch's safe loader, which is
    written in Python, tens of thousands of small records.
    """

    def __init__(self) -> None:
        self.pieces: dict[str, list[torch.Tensor]] = defaultdict(list)
        self.sizes: dict[str, int] = defaultdict(int)

    def add(self, state: State) -> dict[str, list[Any]]:
        """The state with [dtype, start, shape] in place of each tensor."""
        places = {}
        for key, value in state.items():
            dtype = str(value.dtype)
            places[key] = [dtype, self.sizes[dtype], list(value.shape)]
            self.pieces[dtype].append(value.detach().cpu().flatten())
            self.sizes[dtype] += value.numel()
        return places

    def to_bytes(self) -> memoryview:
        buffer = io.BytesIO()
        torch.save({dtype: torch.cat(pieces) for dtype, pieces in self.pieces.items()}, buffer)
        return buffer.getbuffer()


def _unpack(places: Any, flat: Mapping[str, torch.Tensor]) -> State:
    def tensor(dtype: str, start: int, shape: list[int]) -> torch.Tensor:
        return flat[dtype][start : start + math.prod(shape)].reshape(shape).clone()

    return {key: tensor(*at) for key, at in places.items()}


def _check_replaceable(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. A model is saved as a folder: choose another path.")
    if (folder / INDEX).exists():
        signature = _to_json({"format": FORMAT}).removesuffix("}").encode()
        if not (folder / INDEX).read_bytes().startswith(signature):
            raise InputError(f"{folder / INDEX} isn't a saved model, so it is kept. Choose another folder.")


def _tensors_path(folder: Path, content: Mapping[str, Any]) -> Path:
    return folder / f"tensors-{bytes.fromhex(content['tensors_sha256'])[:8].hex()}.pt"


def _to_json(value: Any) -> str:
    return json.dumps(value, default=np.generic.item)


def _checksum(content: Mapping[str, Any]) -> str:
    return _sha256(_to_json(content).encode())


def _sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()
