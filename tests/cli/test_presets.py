from dataclasses import fields
from pathlib import Path

import pytest
import yaml

from pssam_lightning import settings
from pssam_lightning.settings import Augment, Propensity
from pssam_lightning.settings.models import Network


def config(train, *overrides):
    done = train(*overrides, "--cfg", "job")
    assert not done.status, done.err
    return yaml.safe_load(done.out)


@pytest.mark.parametrize(("experiment", "width"), [("paper_ihdp", 25), ("paper_jobs", 17)])
@pytest.mark.parametrize("model", ["dcn", "dcn_pd", "dcn_dropout", "tarnet"])
def test_the_papers_presets_follow_the_model(train, experiment, width, model):
    found = config(train, f"experiment={experiment}", f"model={model}", "augment=gan")
    network, augment = found["model"], found["augment"]
    assert (network["name"], augment["name"], augment["width"], found["folds"]) == (model, "gan", width, 1)
    if model == "tarnet":
        assert (network["trunk"], network["head"], augment["labeller"]) == ([200] * 3, [100] * 2, "self")
    else:
        assert (network["trunk"], network["steps"], network["rate"]) == ([200, 200], 400, 1e-4)
        assert (augment["labeller"]["name"], augment["labeller"]["trunk"]) == ("dcn_pd", [200, 200])
    assert network.get("dropout") == (0.5 if model == "dcn_dropout" else None)


def test_the_presets_pin_every_setting_so_that_no_default_moves_them():
    def read(*names):
        folder = Path(settings.__file__).parents[2] / "conf"
        return [yaml.safe_load((folder / f"{name}.yaml").read_text()) for name in names]

    def unpinned(kind, *parts):
        return {entry.name for entry in fields(kind)} - {key for part in parts for key in part}

    for model in ("paper/dcn", "paper/tarnet"):
        assert unpinned(Network, *read("paper/network", model)) == {
            "name",
            "concavity",
        }  # no sparsity to shape
    for experiment in ("paper_ihdp", "paper_jobs"):
        parts = read("paper/protocol", f"experiment/{experiment}")
        assert unpinned(Augment, *(part["augment"] for part in parts)) == {"name", "generator"}
        assert unpinned(Propensity, *(part["propensity"] for part in parts)) == {"classifier", "splits"}
