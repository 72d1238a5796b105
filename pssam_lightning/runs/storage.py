"""Saved models: one JSON index and one file of tensors. Loading runs no code from either.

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
from typing import Any, NoReturn

import numpy as np
import torch

from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.errors import InputError
from pssam_lightning.files import whole_file, write_text
from pssam_lightning.records import Exclusion, Model, State, Study
from pssam_lightning.settings import Settings

FORMAT = "pssam-lightning"
FORMAT_VERSION = 1
INDEX = "model.json"
RUN_SUBFOLDER = "model"
TENSORS = re.compile(r"tensors-[0-9a-f]{16}\.pt")


@dataclass(frozen=True)
class Saved:
    study: Study
    models: tuple[Model, ...]
    metrics: dict[str, float]
    numbers: tuple[int, ...]  # of the models' replicates


def save_models(
    folder: str | Path,
    study: Study,
    models: Sequence[Model],
    metrics: Mapping[str, float],
    numbers: Sequence[int] | None = None,
) -> None:
    """Save into `folder`, replacing a model saved there before and touching nothing else.

    The replicates' `numbers` count from the settings' first replicate unless they are given.
    """
    folder, first = Path(folder), models[0].settings.first_replicate
    packer = _Packer()
    content = {
        "study": asdict(study),
        "metrics": dict(metrics),
        "numbers": list(numbers or range(first, first + len(models))),
        "models": [
            {
                "settings": asdict(model.settings),
                "encoding": model.encoding.to_dict(),
                "binary": model.binary,
                "propensity": packer.add(model.propensity),
                "outcome": None if model.outcome is None else packer.add(model.outcome),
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


def load_models(folder: str | Path) -> Saved:
    """Load onto the CPU, from a model's folder or a run folder."""
    folder = Path(folder)
    if not (folder / INDEX).is_file():
        if not (folder / RUN_SUBFOLDER / INDEX).is_file():
            raise InputError(f"{folder} holds no saved model. Give a model's folder or a finished run's.")
        folder /= RUN_SUBFOLDER
    try:
        return _load(folder)
    except InputError:
        raise
    except (FileNotFoundError, LookupError, TypeError, ValueError, RuntimeError, UnpicklingError) as error:
        raise InputError(
            f"The model in {folder} is damaged or incomplete. Copy it again, or train it again."
        ) from error


def _load(folder: Path) -> Saved:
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
    models = tuple(
        Model(
            settings=Settings.from_dict(entry["settings"]),
            encoding=Encoding.from_dict(entry["encoding"]),
            binary=entry["binary"],
            propensity=_unpack(entry["propensity"], flat),
            outcome=None if entry["outcome"] is None else _unpack(entry["outcome"], flat),
        )
        for entry in content["models"]
    )
    study: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in content["study"].items()
    }
    study["exclusions"] = tuple(Exclusion(**entry) for entry in study["exclusions"])
    return Saved(Study(**study), models, content["metrics"], tuple(content["numbers"]))


class _Packer:
    """Joins tensors into one for each dtype.

    That drops the rest of any stack that they are views of, and spares torch's safe loader, which is
    written in Python, tens of thousands of small records.
    """

    def __init__(self) -> None:
        self.pieces: dict[str, list[torch.Tensor]] = defaultdict(list)
        self.sizes: dict[str, int] = defaultdict(int)

    def add(self, value: Any) -> Any:
        """A state with [dtype, start, shape] in place of each tensor."""
        if isinstance(value, Mapping):
            return {key: self.add(part) for key, part in value.items()}
        if not isinstance(value, torch.Tensor):
            _refuse()
        dtype = str(value.dtype)
        start = self.sizes[dtype]
        self.pieces[dtype].append(value.detach().cpu().flatten())
        self.sizes[dtype] += value.numel()
        return [dtype, start, list(value.shape)]

    def to_bytes(self) -> memoryview:
        buffer = io.BytesIO()
        torch.save({dtype: torch.cat(pieces) for dtype, pieces in self.pieces.items()}, buffer)
        return buffer.getbuffer()


def _unpack(places: Any, flat: Mapping[str, torch.Tensor]) -> State:
    def tensor(dtype: str, start: int, shape: list[int]) -> torch.Tensor:
        return flat[dtype][start : start + math.prod(shape)].reshape(shape).clone()

    return {key: _unpack(at, flat) if isinstance(at, dict) else tensor(*at) for key, at in places.items()}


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
    return json.dumps(value, default=lambda part: part.item() if isinstance(part, np.generic) else _refuse())


def _checksum(content: Mapping[str, Any]) -> str:
    return _sha256(_to_json(content).encode())


def _sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _refuse() -> NoReturn:
    raise InputError(
        "A model that holds your own scikit-learn object can't be saved: that would take a pickle, and "
        "loading a pickle runs code. Use a built-in model, or pickle the estimator if you trust the file."
    )
