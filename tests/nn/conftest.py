import numpy as np
import pytest
import torch

from pssam_lightning.core.folds import split
from pssam_lightning.models import learner_for
from pssam_lightning.nn import modules
from pssam_lightning.nn.datamodule import FoldsDataModule
from pssam_lightning.nn.layers import initialise
from pssam_lightning.nn.propensity import PropensityNetwork
from pssam_lightning.nn.runner import Runner
from pssam_lightning.settings import MODELS, Augment, Propensity


@pytest.fixture(scope="module")
def task(table):
    return table(203).task


@pytest.fixture(scope="module")
def members(table):
    scores = np.random.default_rng(0).uniform(0.05, 0.95, 203).astype(np.float32)
    folds = split(table(203).replicate(1, 0).train, 0, 1, 3)
    return [fold.changed(propensity=np.column_stack([1 - scores, scores])) for fold in folds]


@pytest.fixture(scope="module")
def build(members, task):
    """Makes any of the LightningModules by name. `fit()` trains it, and `rows` is its prepared table."""

    def make(name, **changes):
        folds = members
        if name == "propensity":
            module, folds = (
                modules.PropensityModule(Propensity(**changes)),
                [m.changed(propensity=None) for m in members],
            )
        elif name in MODELS:
            settings = MODELS[name](**changes)
            module = learner_for(settings, task).module_class(settings)
        else:
            guide = PropensityNetwork(3, task, Propensity())
            initialise(guide, [np.random.default_rng(seed) for seed in range(3)], 1.5)
            torch.nn.init.constant_(guide.inputs.low, -9)
            torch.nn.init.constant_(guide.inputs.high, 9)
            settings, folds = Augment(name, **changes), [m.changed(t=0 * m.sample.t) for m in members]
            module = modules.PSSAMModule(settings, guide) if name == "pssam" else modules.GANModule(settings)
        module.start(folds, task)
        module.data = FoldsDataModule(folds, task, module.schedule(203), module.arms_read(task))
        module.rows = module.prepare(next(iter(module.data.train_dataloader())).rows)
        module.fit = lambda runner=None: (runner or Runner()).fit(module, folds, task)
        return module

    return make
