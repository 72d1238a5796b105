import hashlib
import io
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from pssam_lightning.core.study import Exclusion, Study
from pssam_lightning.data.tables.encoding import Encoding
from pssam_lightning.errors import InputError
from pssam_lightning.models import learner_for
from pssam_lightning.models.model import Model
from pssam_lightning.models.propensity import PropensityLearner
from pssam_lightning.models.scikit import FittedArms
from pssam_lightning.nn.outcome import HeadsNetwork
from pssam_lightning.nn.propensity import PropensityNetwork
from pssam_lightning.runs import storage
from pssam_lightning.runs.storage import load_models, save_models
from pssam_lightning.settings import Propensity, Settings, TARNet

STUDY = Study("é", "t", "${y}", exclusions=(Exclusion("no outcome", (1, 2)),), missing={"a": 3}, notes=("n",))
ENCODING = Encoding.fit(pd.DataFrame({"a": np.arange(40.0) ** 0.5, "b": ["x", "y"] * 20}))
TASK = STUDY.task(ENCODING.layout)


def model(width=3, folds=2):
    def random(network):
        return {name: torch.rand_like(tensor) for name, tensor in network.state_dict().items()}

    settings = Settings(TARNet(trunk=[width]), propensity=Propensity([width]), seed=np.int64(4))
    propensity = random(PropensityNetwork(folds, TASK, settings.propensity))
    outcome = learner_for(settings.model, TASK).restore(random(HeadsNetwork(folds, TASK, settings.model)))
    return Model(
        settings, ENCODING, TASK, PropensityLearner(settings.propensity, TASK).restore(propensity), outcome
    )


def saved_width(folder):
    return load_models(folder).models[0].propensity.state()["network.0.bias"].shape[2]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_round_trip_of_replicates_with_different_shapes(tmp_path):
    models = [model(3), model(5), replace(model(), outcome=None)]
    save_models(tmp_path / "model", STUDY, models, {"ate": 1.5}, numbers=[2, 3, 7])
    for folder in (tmp_path, tmp_path / "model"):
        saved = load_models(folder)
        assert (saved.study, saved.metrics, saved.numbers) == (STUDY, {"ate": 1.5}, (2, 3, 7))
        for before, after in zip(models, saved.models, strict=True):
            assert (after.settings, after.encoding) == (before.settings, before.encoding)
            for part in ("propensity", "outcome"):
                states = (getattr(one, part) and getattr(one, part).state() for one in (before, after))
                torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_replicate_is_stored_without_its_stack(tmp_path):
    stack = model(folds=1000)
    one = replace(
        stack, propensity=stack.propensity.take(slice(5, 6)), outcome=stack.outcome.take(slice(5, 6))
    )
    save_models(tmp_path, STUDY, [one], {})
    assert sum(map(len, contents(tmp_path).values())) < 20_000
    assert torch.equal(
        load_models(tmp_path).models[0].propensity.network.mix, stack.propensity.network.mix[5:6]
    )


def test_saving_again_replaces_the_model_alone(tmp_path):
    (tmp_path / "tensors-mine.pt").write_text("mine")
    save_models(tmp_path, STUDY, [model(3)], {})
    save_models(tmp_path, STUDY, [model(4)], {})
    assert saved_width(tmp_path) == 4
    assert len(contents(tmp_path)) == 3
    assert contents(tmp_path)["tensors-mine.pt"] == b"mine"


@pytest.mark.parametrize("target", [".", "model.json"])
def test_an_unrelated_file_is_kept(tmp_path, target):
    (tmp_path / "model.json").write_text('{"format": "xgboost"}')
    with pytest.raises(InputError, match="hoose another"):
        save_models(tmp_path / target, STUDY, [model()], {})
    assert contents(tmp_path) == {"model.json": b'{"format": "xgboost"}'}


@pytest.mark.parametrize("method", ["write_bytes", "write_text"])
def test_a_full_disk_leaves_the_earlier_model(tmp_path, monkeypatch, method):
    save_models(tmp_path, STUDY, [model(3)], {})
    write = getattr(Path, method)

    def cut_short(path, data, **options):
        write(path, data[:10], **options)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, method, cut_short)
    with pytest.raises(OSError, match="No space"):
        save_models(tmp_path, STUDY, [model(4)], {})
    assert saved_width(tmp_path) == 3


@pytest.mark.parametrize("pattern", ["model.json", "*.pt"])
def test_damage_is_refused(tmp_path, pattern):
    save_models(tmp_path, STUDY, [model()], {"ate": 1.5})
    (path,) = tmp_path.glob(pattern)
    whole = path.read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for at in np.random.default_rng(0).integers(60, len(whole), 40)
    ]
    for damaged in (b"", b"[]", whole[: len(whole) // 2], *flipped):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            load_models(tmp_path)
    path.unlink()
    with pytest.raises(InputError, match=r"damaged|no saved model"):
        load_models(tmp_path)


def test_a_newer_format_is_named(tmp_path):
    (tmp_path / "model.json").write_text('{"format": "pssam-lightning", "format_version": 99}')
    with pytest.raises(InputError, match="version 99, which is newer"):
        load_models(tmp_path)


def test_a_pickle_is_not_run_even_with_matching_checksums(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save_models(tmp_path, STUDY, [model()], {})
    torch.save(MakesFolder(), buffer := io.BytesIO())
    index = json.loads((tmp_path / "model.json").read_text())
    digest = index["content"]["tensors_sha256"] = hashlib.sha256(buffer.getvalue()).hexdigest()
    index["sha256"] = storage._checksum(index["content"])
    (tmp_path / "model.json").write_text(json.dumps(index))
    (tmp_path / f"tensors-{digest[:16]}.pt").write_bytes(buffer.getvalue())
    with pytest.raises(InputError, match="damaged") as refusal:
        load_models(tmp_path)
    assert "mkdir" in str(refusal.value.__cause__)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "change",
    [
        {"outcome": FittedArms(TASK, [[LogisticRegression()]])},
        {"propensity": replace(model().propensity, classifiers=[LogisticRegression()])},
    ],
)
def test_a_users_learner_is_refused_before_anything_is_written(tmp_path, change):
    with pytest.raises(InputError, match=r"scikit-learn.*pickle"):
        save_models(tmp_path / "model", STUDY, [replace(model(), **change)], {})
    assert not any(tmp_path.iterdir())
