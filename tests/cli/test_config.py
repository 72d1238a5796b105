import random
import sys
from dataclasses import asdict, dataclass, field

import pytest

from pssam_lightning.cli.command import execute
from pssam_lightning.cli.job import plain_config
from pssam_lightning.cli.overrides import quote
from pssam_lightning.runs.config import checked, read_config, settings_of, write_config
from pssam_lightning.settings import AUGMENTS, MODELS, Augment, Settings
from pssam_lightning.settings.datasets import DATASETS, UserTable
from pssam_lightning.settings.models import CONF


@pytest.fixture
def compose(monkeypatch):
    def call(*arguments):
        configs = []
        monkeypatch.setattr(sys, "argv", ["train", *arguments])
        assert execute("train", lambda config: configs.append(plain_config(config))) == 0
        return configs[0]

    return call


def test_defaults_are_those_of_the_dataclasses(compose):
    config = compose("model=tarnet")
    assert settings_of(config) == Settings(model=MODELS["tarnet"]())
    assert (config["dataset"]["name"], config["experiment"]) == ("ihdp", None)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"custom", "learner"}))
def test_every_model_has_a_config(compose, name):
    assert compose(f"model={name}")["model"] == asdict(MODELS[name]())


@pytest.mark.parametrize("name", sorted(AUGMENTS.keys() - {"custom"}))
def test_every_augment_has_a_config(compose, name):
    assert compose(f"augment={name}")["augment"] == asdict(Augment(name=name))


@pytest.mark.parametrize("name", DATASETS)
def test_every_data_set_has_a_config(compose, name):
    config = compose(f"dataset={name}")
    assert config["dataset"] == asdict(DATASETS[name]())
    assert config["report"]["unit"] == {"nhefs": "kg", "relapse": "months"}.get(name, "")


def test_lists_and_mappings_of_text_are_protected_by_their_types(compose, monkeypatch):
    @dataclass
    class Coded(UserTable):
        codes: dict[str, list[str]] = field(default_factory=dict)
        rules: list[str] = field(default_factory=list)

    monkeypatch.setitem(DATASETS, "table", Coded)
    config = compose(
        "dataset=table",
        r"""dataset.codes={sbp:[999, 1e3],âge (y):["Don't, know",${x}],"a:b":[],2020:-9,q:[a\b]}""",
        'dataset.rules=["Age>=20",etype=2,sex!=F]',
    )
    codes = {"sbp": ["999", "1e3"], "âge (y)": ["Don't, know", "${x}"], "a:b": [], "2020": ["-9"]}
    assert config["dataset"]["codes"] == {**codes, "q": [r"a\b"]}
    assert config["dataset"]["rules"] == ["Age>=20", "etype=2", "sex!=F"]


@pytest.mark.parametrize("path", [r"\\server\share\a.csv", r"C:\data\(old)\a.csv", "d\\e\\"])
def test_a_windows_path_arrives_as_typed(compose, tmp_path, path):
    assert compose("dataset=table", f"dataset.path={path}")["dataset"]["path"] == str(tmp_path / path)


def test_a_users_experiment_follows_the_model_and_is_named(compose, tmp_path):
    files = {
        "experiment/mine.yaml": "defaults:\n  - override /dataset: jobs\nseed: ${model.steps}",
        "per_model/mine/tarnet.yaml": "model: {steps: 7}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"# @package _global_\n{text}\n")
    config = compose("--config-dir", str(tmp_path), "experiment=mine", "model=tarnet")
    assert (config["experiment"], config["dataset"]["name"], config["seed"]) == ("mine", "jobs", 7)


@pytest.mark.parametrize("flag", ["--config-path", "-cp", "--config-dir"])
def test_a_users_primary_config_builds_on_ours(compose, tmp_path, flag):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/study.yaml").write_text("defaults: [train, _self_, override model: cfr]\nseed: 5\n")
    config = compose("folds=3", flag, "own", "model.steps=9", "--config-name", "study")
    assert [config["seed"], config["folds"], config["model"]["steps"]] == [5, 3, 9]
    assert config["model"]["name"] == "cfr"


@pytest.mark.parametrize("name", [path.stem for path in sorted(CONF.glob("experiment/*.yaml"))])
def test_every_experiment_composes(compose, name):
    assert checked(compose(f"experiment={name}"))["experiment"] == name


def test_names_need_no_quotes_and_keep_their_spelling(compose, tmp_path):
    names = ["${oc.env:HOME}", "2020", "1e3", "1.50", "007", "no", "TRUE", "cost_$_to_$", "<script>"]
    names += ["poids (kg)", "âge", "x[1]", "a=b", "~x", "mother's age", "range(3)", "null"]
    config = compose(
        "dataset=table",
        f"dataset.covariates=[{', '.join(names)}]",
        "dataset.treatment=1e3",
        "dataset.treated=1.0",
        "dataset.event=${oc.env:HOME}",
        "dataset.outcome=null",
        'dataset.id="null"',
        "matching.exact=1_000",
        r"report.unit=mg\,\ daily",
    )
    keys = "covariates", "treatment", "treated", "event", "outcome", "id"
    assert [config["dataset"][key] for key in keys] == [names, "1e3", "1.0", "${oc.env:HOME}", None, "null"]
    assert (config["matching"]["exact"], config["report"]["unit"]) == (["1_000"], "mg, daily")
    write_config(tmp_path, config)
    assert read_config(tmp_path) == config
    assert "- '${oc.env:HOME}'\n  - '2020'\n  - '1e3'\n" in (tmp_path / "config.yaml").read_text("utf-8")


def test_any_quoted_text_arrives_as_it_was(compose):
    rng = random.Random(0)
    pieces = ["${", "}", "\\", '"', "'", ",", "[", "]", "(", " ", "a", "é", ":", "$"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(300)]
    typed = f"report.subgroups=[{','.join(map(quote, texts))}]"
    assert compose(typed)["report"]["subgroups"] == texts


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("replicats=3", "Did you mean replicates"),
        ("model=tarnett", "no model 'tarnett'. Choose from:"),
        ("dataset.path=a.csv", "chosen dataset has no setting dataset.path"),
        ("replicates=0", "replicates is 0"),
        ("replicates=many", "replicates: Value 'many'"),
        ("dataset.test_share=2", "dataset.test_share is 2"),
        ("trainer.accelerator=tpu", "Choose from: auto, cpu, gpu"),
        ("seed=(1", """'key="value"'"""),
        ("seed", "key=value"),
        ("seed=${nothing}", "'nothing' not found"),
        ("+extra=1", "'extra'"),
        ("augment=none,gan", "add -m"),
        ("dataset=npz", "needs dataset.train"),
        ("dataset=table dataset.path=absent.csv", "absent.csv"),
        ("-m dataset=table dataset.path=absent.csv augment=none,gan", "absent.csv"),
        ("-m augment=none,gann", "no augment 'gann'"),
        ("-m seed=interval(1,2)", "sweep"),
        ("-m model=tarnet,auto model.steps=3", "chosen model has no setting model.steps"),
        ("-m model=tarnet,cfr baseline=dcn", "baseline=dcn matches no job"),
        ("-m hydra/sweeper=optuna seed=1,2", "needs one objective"),
        ("--config-dir absent", "absent"),
        ("--config-path absent", "absent"),
        ("--config-name absent", "no config 'absent'"),
        ("dataset=custom", "needs dataset.module._target_"),
        ("first_replicate=1001", "goes past"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(train, tmp_path, arguments, words):
    done = train(*arguments.split())
    assert done.status == 1
    assert words in done.err
    assert done.err.count("\n") == 1
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("train.py --help", 0, "copy, custom, gan, none, pssam"),
        ("train.py dataset=table dataset.path=absent.csv", 1, "absent.csv"),
        ("evaluate.py --help", 0, "run=SWEEP_FOLDER"),
        ("evaluate.py run=absent", 1, "no folder absent"),
    ],
)
def test_quick_answers_import_no_heavy_library(start, arguments, status, words):
    process = start(*arguments.split(), flags=["-X", "importtime"])
    out, err = process.communicate()
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert (process.returncode, words in out + err) == (status, True)
    assert "hydra" in imported
    assert not imported & {"torch", "pandas", "numpy"}
