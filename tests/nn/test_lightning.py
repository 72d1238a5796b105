"""The modules with a user's own Trainer, and a user's callbacks and options with ours."""

import importlib
import pickle
import random
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback, LightningDataModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins import MixedPrecision

from pssam_lightning import pipeline, settings
from pssam_lightning.analysis.findings import warnings_of
from pssam_lightning.core.outcome import Binary
from pssam_lightning.data.datasets.table import TableDataModule
from pssam_lightning.nn import modules
from pssam_lightning.nn.callbacks import Resume
from pssam_lightning.nn.isolation import seeded_globals
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings.models import DCNPropensityDropout, TARNet
from pssam_lightning.stacks import fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def own_trainer(folder, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    return Trainer("cpu", default_root_dir=folder, **quiet | options)


@pytest.mark.parametrize("name", ["Propensity", "GAN", "PSSAM", "DCNPD", "TARNet"])
def test_a_module_works_with_a_users_trainer_and_a_data_set(table, cohort, name, tmp_path):
    torch.manual_seed(1)
    data, kind = table(600, seed=1), getattr(modules, f"{name}Module")
    _, _, t, effect = cohort(600, seed=1)
    module, best = kind(), ModelCheckpoint(monitor="val_loss")
    trainer = own_trainer(tmp_path, max_epochs=25, callbacks=[EarlyStopping("val_loss", patience=8), best])
    (before,) = trainer.validate(module, data, verbose=False)
    trainer.fit(module, data)
    assert trainer.global_step == trainer.current_epoch * 5 * module.optimiser_count > 0

    loaded = kind.load_from_checkpoint(best.best_model_path, weights_only=True)
    (after,) = own_trainer(tmp_path).validate(loaded, data, verbose=False)
    predicted = torch.cat(own_trainer(tmp_path).predict(loaded, data)).numpy()
    if name in ("GAN", "PSSAM"):
        real = data.replicate(1, 0).train.x
        assert predicted.shape == real.shape and (predicted[:, -3:].sum(1) == 1).all()  # one site each
        assert name == "GAN" or np.abs(predicted.mean(0) - real.mean(0)).max() < 0.4
        return
    assert after["val_loss"] == pytest.approx(float(best.best_model_score), rel=1e-5)
    assert after["val_loss"] < before["val_loss"]
    if name == "Propensity":
        np.testing.assert_allclose(predicted.sum(1), 1, atol=1e-5)
        assert predicted[t == 1, 1].mean() > predicted[t == 0, 1].mean() + 0.05
    else:
        assert np.abs(np.diff(predicted)[:, 0] - effect).mean() < 0.5


def test_early_stopping_ends_a_users_fit(table, tmp_path):
    trainer = own_trainer(tmp_path, max_epochs=500, callbacks=[EarlyStopping("val_loss", patience=2)])
    trainer.fit(modules.TARNetModule(TARNet(trunk=[8])), table())
    assert trainer.current_epoch < 100


def test_a_second_fit_trains_on_and_another_data_sets_encoding_is_refused(table, tmp_path):
    module, data, weights = modules.TARNetModule(), table(), []
    for _ in range(2):
        own_trainer(tmp_path, max_epochs=2).fit(module, data)
        weights.append(module.network.trunk[0].weight.detach().clone())
    assert (weights[1] - weights[0]).abs().mean() > 0.01
    with pytest.raises(ValueError, match="another data set"):
        own_trainer(tmp_path).predict(module, table(seed=1))


def test_a_users_trainer_gets_the_sampling_weights(cohort, tmp_path):
    X, _, t, _ = cohort()
    heavy = np.arange(300) % 2
    data = TableDataModule.from_arrays(X, heavy + np.linspace(0, 0.01, 300), t, sample_weight=1 + 8 * heavy)
    trainer, module = own_trainer(tmp_path, max_epochs=5), modules.TARNetModule(TARNet(select=False))
    trainer.fit(module, data)
    assert torch.cat(trainer.predict(module, data)).mean() == pytest.approx(0.9, abs=0.08)


class Watch(Callback):
    def __init__(self):
        self.seen = defaultdict(list)

    def on_train_epoch_end(self, trainer, module):
        assert isinstance(trainer.datamodule, LightningDataModule)
        self.seen[trainer.default_root_dir].append((trainer.global_step, dict(trainer.callback_metrics)))

    def stages(self):
        return {stage.rpartition("/")[2]: epochs for stage, epochs in self.seen.items()}


def with_trainer(base, **options):
    return replace(base, trainer=settings.Trainer("cpu", **options))


def test_a_callback_in_each_stage_sees_a_datamodule_a_rising_step_and_logged_metrics(table, quick, tmp_path):
    watch, logger = Watch(), CSVLogger(tmp_path)
    options = quick(settings.Augment(labeller="self", steps=60, resume=False))
    pipeline.run(table(), with_trainer(options, callbacks=[watch]), logger=logger)
    logger.finalize("success")
    logged = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    last = {"propensity": 30, "gan": 120, "labeller": 40, "model": 40}
    assert list(watch.stages()) == list(last)
    for stage, epochs in watch.stages().items():
        steps, metrics = zip(*epochs, strict=True)
        assert len(steps) > 1 and (np.diff(steps) > 0).all() and steps[-1] == last[stage]
        assert {"val_loss", "train_loss"} <= metrics[-1].keys()
        written = logged.dropna(subset=f"{stage}/val_loss")
        assert written.step.tolist() == list(steps)
        np.testing.assert_allclose(written[f"{stage}/val_loss"], [m["val_loss"] for m in metrics], rtol=1e-5)


def test_early_stopping_and_checkpoints_start_afresh_in_each_stage(table, quick, tmp_path):
    watch = Watch()
    callbacks = [
        watch,
        EarlyStopping("val_loss", min_delta=9, patience=1),
        ModelCheckpoint(monitor="val_loss"),
    ]
    pipeline.run(table(), with_trainer(quick("none"), callbacks=callbacks), root=tmp_path)
    assert [len(epochs) for epochs in watch.stages().values()] == [2, 2]
    (path,) = tmp_path.glob("model/**/*.ckpt")
    assert modules.TARNetModule.load_from_checkpoint(path).members == 3
    assert len(list(tmp_path.glob("propensity/**/*.ckpt"))) == 1


@pytest.mark.parametrize(
    ("options", "steps"), [({"max_steps": 14}, [14, 14, 14, 5]), ({"fast_dev_run": True}, [1, 2, 1, 1])]
)
def test_a_run_that_is_cut_short_says_so(table, quick, options, steps):
    watch = Watch()
    result = pipeline.run(table(), with_trainer(quick(), callbacks=[watch], **options))
    assert [epochs[-1][0] for epochs in watch.stages().values()] == steps
    assert next(iter(options)) in warnings_of(result)[0]


@pytest.mark.parametrize(("precision", "dtype"), [("64", torch.float64), ("bf16-mixed", torch.bfloat16)])
@pytest.mark.parametrize("model", [TARNet(steps=60), DCNPropensityDropout(steps=80), "offset"])
def test_another_precision_is_used_and_gives_about_the_same(table, quick, precision, dtype, model):
    class Types(Callback):
        def on_train_start(self, trainer, module):
            layers = [one for one in module.modules() if type(one).__name__ in ("Layers", "Stacked")]
            layers[0].register_forward_hook(lambda _, __, output: seen.add(output.dtype))

    seen, base = set(), quick(model=settings.model_settings(model))
    plain = pipeline.run(table(), base).metrics
    other = pipeline.run(table(), with_trainer(base, precision=precision, callbacks=[Types()])).metrics
    assert dtype in seen
    assert 0 < abs(other["ate"] - plain["ate"]) < plain["ate_se"]


@pytest.mark.parametrize("saves", [2, 5, 8])
def test_a_killed_run_resumes_to_the_same_result(table, quick, saves, tmp_path, monkeypatch):
    """It dies in the propensity's stage, the GAN's or the labeller's."""
    watch = Watch()
    options = quick(
        settings.Augment(labeller="self", steps=60), model=DCNPropensityDropout(steps=40, batch=64)
    )
    options = with_trainer(options, checkpoint_seconds=0, callbacks=[watch])
    whole = pipeline.run(table(), options).scores.drop(columns="fit_seconds")
    epochs, save, saved = sum(map(len, watch.seen.values())), Resume.on_train_epoch_end, []

    def save_then_die(*arguments):
        saved.append(save(*arguments))
        if len(saved) == saves:
            raise MemoryError

    monkeypatch.setattr(Resume, "on_train_epoch_end", save_then_die)
    with pytest.raises(MemoryError):
        pipeline.run(table(), options, checkpoints=tmp_path)
    watch.seen.clear()
    resumed = pipeline.run(table(), options, checkpoints=tmp_path).scores.drop(columns="fit_seconds")
    pd.testing.assert_frame_equal(resumed, whole, check_exact=True)
    assert sum(map(len, watch.seen.values())) == epochs - saves

    watch.seen.clear()
    pipeline.run(table(seed=1), options, checkpoints=tmp_path)
    assert sum(map(len, watch.seen.values())) == epochs  # other rows take nothing from those checkpoints


def test_checkpoints_are_not_shared_across_tasks_known_propensities_or_edits_of_a_plugin(
    table, quick, tmp_path, monkeypatch
):
    data, options = table(), quick()
    replicate, study = data.replicate(1, 0), data.study
    trial = replace(replicate.train, known_propensity=np.full((len(replicate.train), 2), 0.5))
    prints = [
        fingerprint([replicate], study, options),
        fingerprint([replicate], replace(study, kind=Binary()), options),
        fingerprint([replace(replicate, train=trial)], study, options),
    ]
    monkeypatch.syspath_prepend(tmp_path)
    for body in ("pass", "size = 2"):
        (tmp_path / "edited_generator.py").write_text(f"class Generator:\n    {body}\n")
        made = importlib.reload(importlib.import_module("edited_generator")).Generator
        plugged = quick(settings.Augment(name="custom", generator=made))
        prints.append(fingerprint([replicate], study, plugged))
    assert len(set(prints)) == 5 and prints[0] == fingerprint([replicate], study, quick())


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_stage_whose_checkpoint_is_cut_short_starts_again(build, share, tmp_path):
    runner = Runner(settings.Trainer("cpu", checkpoint_seconds=0), checkpoints=tmp_path, name="model")
    whole, again = (build("tarnet", steps=10) for _ in range(2))
    whole.fit(runner)
    saved = (tmp_path / "model.ckpt").read_bytes()
    (tmp_path / "model.ckpt").write_bytes(saved[: int(share * len(saved))])
    again.fit(runner)
    torch.testing.assert_close(again.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_in_16_bits_a_fold_that_diverges_changes_no_other(build, monkeypatch):
    def as_on_a_gpu(precision, plugins, **options):
        """On a CPU, Lightning would put bf16 in place of float16 and its gradient scaler."""
        return Trainer(plugins=[*plugins, MixedPrecision(precision, "cpu")], **options)

    monkeypatch.setattr("pssam_lightning.nn.runner.Trainer", as_on_a_gpu)
    sound, diverged = (build("tarnet", steps=10, select=False) for _ in range(2))
    diverged.network.trunk[0].weight.data[0] = torch.nan
    for module in (sound, diverged):
        module.fit(Runner(settings.Trainer("cpu", precision="16-mixed")))
    torch.testing.assert_close(diverged.network.trunk[0].weight[1:], sound.network.trunk[0].weight[1:])


@pytest.mark.parametrize("where", ["fit", "plug-in"])
def test_the_callers_generators_are_put_back_after_an_error(build, where):
    def states():
        return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    def draw_and_fail(*_):
        random.random(), np.random.random(), torch.rand(1)  # noqa: NPY002
        raise ZeroDivisionError

    module = build("tarnet", steps=10)
    module.on_train_epoch_end, before = draw_and_fail, states()
    with pytest.raises(ZeroDivisionError):
        if where == "fit":
            module.fit()
        with seeded_globals(1):
            draw_and_fail()
    assert states() == before
