"""A user's own network, learner, effect estimator and generator."""

import json
import pickle
import sys
from functools import partial

import numpy as np
import pytest
import sklearn
import torch
from pytorch_lightning import Callback
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from torch import nn

from pssam_lightning import Balancer, EffectEstimator
from pssam_lightning.core.sample import Sample
from pssam_lightning.models.scikit import fitted_clone
from pssam_lightning.nn.stacked import Stacked
from pssam_lightning.runs import storage
from pssam_lightning.settings import Augment, Propensity, TARNet, Trainer
from pssam_lightning.settings.models import Auto, Custom

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {
    "augment": Augment("copy", labeller="self"),
    "propensity": Propensity(steps=20, splits=1),
    "folds": 3,
}


class TLearner:
    """EconML's interface, since econml has no build for this Python. Like EconML's, it has no get_params."""

    def __init__(self, learner, discrete_treatment=True):
        self.learner, self.discrete_treatment = learner, discrete_treatment

    def fit(self, Y, T, *, X, sample_weight=None, inference="auto"):
        assert inference is None
        weight = np.ones(len(Y)) if sample_weight is None else sample_weight
        self.arms = {
            arm: sklearn.clone(self.learner).fit(X[arm == T], Y[arm == T], weight[arm == T]) for arm in set(T)
        }

    def effect(self, X, *, T0, T1):
        return self.arms[T1].predict(X) - self.arms[T0].predict(X)


class Net(nn.Module):
    def __init__(self, features, outputs, width=16, activation=nn.SiLU):
        super().__init__()
        hidden = nn.Linear(features, width), nn.Identity(), activation(), nn.Dropout(0.1)
        self.layers = nn.Sequential(
            *hidden, nn.LazyLinear(width), nn.LayerNorm(width), nn.Linear(width, outputs)
        )
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return self.layers(x) * self.gain


class Branching(Net):
    """vmap can't follow a branch on a value."""

    def forward(self, x):
        return super().forward(x if x.abs().max() < 1e6 else x.clamp(-1e6, 1e6))


class Normalised(Net):
    def __init__(self, features, outputs):
        super().__init__(features, outputs)
        self.layers[1] = nn.BatchNorm1d(16)


class Running(Net):
    """It assigns to a buffer, without which its inputs are all but 0."""

    def __init__(self, features, outputs):
        super().__init__(features, outputs)
        self.register_buffer("spread", torch.full((features,), 1e4))

    def forward(self, x):
        if self.training:
            self.spread = 0.5 * self.spread + 0.5 * x.std(0).detach()
        return super().forward(x / self.spread)


class Twice(Net):
    """It uses a layer twice, and changes its input in place."""

    def __init__(self, features, outputs):
        super().__init__(features, outputs)
        self.layers[1] = nn.Sequential(*[nn.Linear(16, 16)] * 2)

    def forward(self, x):
        return super().forward(x.mul_(0.5))


class Recurrent(nn.Module):
    def __init__(self, features, outputs):
        super().__init__()
        self.cell, self.out = nn.GRU(1, 4, batch_first=True), nn.Linear(4 + features, outputs)

    def forward(self, x):
        return self.out(torch.cat([self.cell(x.unsqueeze(2))[1][0], x], 1))


class Noise(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, 0.5)


class Weights(Callback):
    def on_train_start(self, trainer, module):
        self.first = {name: weight.detach().clone() for name, weight in module.network.named_parameters()}


def fitted(data, model, **changes):
    X, y, t, _ = data
    return EffectEstimator(model, **QUICK | changes).fit(X, y, treatment=t)


@pytest.mark.parametrize(
    ("network", "vectorised"),
    [
        (Net, True),
        (Branching, False),
        (Recurrent, False),
        (Normalised, False),
        (Running, False),
        (Twice, True),
    ],
)
def test_every_parameter_trains_folds_share_none_and_two_predictions_agree(cohort, network, vectorised):
    X, _, _, effect = data = cohort(500)
    start, model = Weights(), Custom(network=network, steps=100, rate=0.03)
    estimator = fitted(data, model, augment="none", trainer=Trainer(callbacks=[start]))
    trained = estimator.model_.outcome.network
    assert trained.stack.vectorised == vectorised
    assert len(start.first) == len(list(network(6, 2).parameters()))
    for name, weight in trained.named_parameters():
        assert all(not torch.equal(weight[fold], start.first[name][fold]) for fold in range(3)), name
    for name, values in trained.stack.state_dict().items():
        assert not values.is_floating_point() or len(values.reshape(3, -1).unique(dim=0)) == 3, name
    np.testing.assert_array_equal(estimator.predict(X), estimator.predict(X))
    np.testing.assert_array_equal(estimator.predict(X), pickle.loads(pickle.dumps(estimator)).predict(X))
    np.testing.assert_allclose(estimator.predict(X[:7]), estimator.predict(X)[:7], atol=1e-5)
    assert np.abs(estimator.predict(X) - effect).mean() < 0.5


@pytest.mark.parametrize("network", [Net, Normalised])
def test_each_member_equals_the_module_alone_and_feels_no_other(network):
    stack, x = Stacked(network, 3, 4, 2), torch.randn(3, 50, 4, generator=torch.Generator().manual_seed(0))
    stack.initialise([np.random.default_rng(seed) for seed in range(3)])
    stack.train()(x)[1].sum().backward()
    assert all(not w.grad[[0, 2]].any() and w.grad[1].any() for w in stack.parameters() if w.dim() > 2)
    alone = network(4, 2).eval()
    alone.load_state_dict({name.replace(":", "."): values[1] for name, values in stack.state_dict().items()})
    torch.testing.assert_close(stack.eval()(x)[1], alone(x[1]))


def test_batch_statistics_leave_out_padding():
    stack, x = Stacked(Normalised, 2, 4, 2), torch.randn(1, 50, 4).repeat(2, 1, 1)
    x[1, 30:] = 99
    stack.train()(x, (torch.arange(50) < 30).expand(2, -1))
    first, second = stack.state_dict()["layers:1:running_mean"]
    assert first.any() and torch.equal(first, second)


def test_a_network_is_saved_and_loads_only_on_trust(cohort, tmp_path):
    X = cohort()[0]
    mine = Custom(network=partial(Net, width=5), steps=20)
    estimator = fitted(cohort(), Auto(candidates={"mine": mine, "offset": {"name": "offset", "steps": 9}}))
    estimator.save(tmp_path)
    with pytest.raises(ValueError, match=r"trust=\[.*\.Net\]"):
        EffectEstimator.load(tmp_path, trust=[Branching])
    for copy in (EffectEstimator.load(tmp_path, trust=[Net]), pickle.loads(pickle.dumps(estimator))):
        np.testing.assert_array_equal(copy.predict(X), estimator.predict(X))


@pytest.mark.parametrize("target", ["untrusted.Net", "pssam_lightning.nn.networks.offset.pad"])
def test_loading_imports_and_calls_nothing_that_a_file_names(cohort, tmp_path, monkeypatch, target):
    (tmp_path / "untrusted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    fitted(cohort(), Custom(network=Net, steps=2), augment="none").save(tmp_path)
    index = json.loads((tmp_path / "model.json").read_text())
    index["content"]["models"][0]["settings"]["model"]["network"]["_target_"] = target
    (tmp_path / "model.json").write_text(json.dumps(index | {"sha256": storage._checksum(index["content"])}))
    with pytest.raises(ValueError, match="If you trust it"):
        EffectEstimator.load(tmp_path)
    assert "untrusted" not in sys.modules


def test_a_network_that_cannot_be_saved_still_gives_its_scores(cohort, tmp_path):
    estimator = fitted(cohort(), Custom(network=partial(Net, activation=nn.Tanh), steps=20))
    assert estimator.ate_.low < 2 < estimator.ate_.high
    with pytest.raises(ValueError, match="can't be saved"):
        estimator.save(tmp_path / "model")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"model": lambda features, outputs: nn.Linear(features, 1)}, r"shape \[5, 1\]"),
        ({"model": nn.Linear}, "`features` and `outputs`"),
        ({"model": Net(6, 2)}, "class"),
        (
            {"model": lambda features, outputs: nn.Sequential(nn.Linear(features, outputs), Noise())},
            "each time",
        ),
        ({"model": Ridge}, r"Ridge\(\)"),
        ({"model": "custom"}, r"model\.network"),
        ({"augment": Ridge()}, "fit and sample"),
        ({"trainer": Trainer(callbacks=[print])}, "Callback"),
    ],
)
def test_a_wrong_plugin_is_refused_before_training(cohort, monkeypatch, parameters, message):
    monkeypatch.setattr("pssam_lightning.pipeline.fit_stack", None)
    with pytest.raises(ValueError, match=message):
        fitted(cohort(), **{"model": "tarnet"} | parameters)


@pytest.mark.parametrize(
    "augment",
    [
        "none",
        Augment(labeller="pursuit", steps=10),
        Augment("gan", labeller="self", steps=10),
        KernelDensity(bandwidth=0.2),
    ],
)
@pytest.mark.parametrize("model", ["network", "learner", "effect"])
def test_each_model_works_with_each_augmenter(cohort, model, augment):
    network = Custom(network=Net, steps=80, rate=0.03)
    model = {"network": network, "learner": Ridge(), "effect": TLearner(Ridge())}[model]
    X, _, _, effect = data = cohort(400)
    estimator = fitted(data, model, augment=augment)
    assert estimator.ate_.low < effect.mean() < estimator.ate_.high
    assert np.abs(estimator.predict(X) - effect).mean() < 0.5
    assert ("smd_augmented" in estimator.metrics_) == (augment != "none")


def test_an_effect_estimators_effects_are_its_own(cohort):
    fit = fitted(cohort(), TLearner(LinearRegression()), augment="none").result_.first
    y, t = fit.replicate.train.y, fit.replicate.train.t
    x, held = fit.replicate.train.x.astype(float), fit.folds == 1
    control, treated = (
        LinearRegression().fit(x[rows], y[rows]) for rows in (~held & (t == 0), ~held & (t == 1))
    )
    expected = treated.predict(x[held]) - control.predict(x[held])
    np.testing.assert_allclose(np.diff(fit.outcomes[held])[:, 0], expected, atol=1e-5)


def test_an_effect_estimator_gets_labels_it_can_classify_and_must_know_arms_from_doses(cohort):
    assert fitted(cohort(binary=True), TLearner(LogisticRegression())).metrics_["smd_augmented"] < 0.2
    X, y, t, _ = cohort()
    with pytest.raises(ValueError, match="discrete_treatment"):
        EffectEstimator(TLearner(Ridge(), discrete_treatment=False)).fit(
            X, y, treatment=t + X.index % 2, control=0
        )


def test_weights_reach_a_learner_through_a_pipeline_and_a_search():
    rng = np.random.default_rng(0)
    rows = Sample(rng.normal(size=(90, 2)), np.zeros(90, int), rng.normal(size=90), rng.exponential(size=90))
    nested = fitted_clone(GridSearchCV(make_pipeline(Ridge()), {}), rows, rng).best_estimator_[0]
    np.testing.assert_allclose(nested.coef_, Ridge().fit(rows.x, rows.y, rows.weight).coef_)


@pytest.mark.parametrize("generator", [KernelDensity(bandwidth=0.3), GaussianMixture(2)])
def test_a_generators_rows_are_valid_seeded_and_need_no_trust(cohort, generator, tmp_path):
    X, _, t, _ = cohort()
    first, again = (Balancer(**QUICK | {"augment": generator}).fit_resample(X, treatment=t) for _ in range(2))
    made = first[first.synthetic == 1]
    assert first.equals(again) and len(made.merge(X)) < len(made) / 5
    assert all(made[column].isin(X[column]).all() for column in X)
    fitted(cohort(), TARNet(steps=5), augment=generator).save(tmp_path)
    assert EffectEstimator.load(tmp_path).predict(X).shape == (len(X),)


def test_scores_without_truth_rank_models_as_the_truth_does(cohort):
    X, y, t, effect = cohort(2000, seed=1)
    estimators = [fitted(cohort(800), Ridge(alpha), augment="none") for alpha in (1, 300, 1e5)]
    errors = [np.abs(estimator.predict(X) - effect).mean() for estimator in estimators]
    assert errors == sorted(errors)
    scores = [[-one.score(X, y, treatment=t) for one in estimators]]
    scores += [[one.metrics_[key] for one in estimators] for key in ("outcome_loss", "r_loss", "dr_loss")]
    assert all(losses == sorted(losses) for losses in scores)
    assert estimators[0].metrics_["outcome_loss"] == pytest.approx(0.25, abs=0.04)  # the noise's variance


def test_the_r_loss_ignores_a_models_error_in_the_outcomes_level(cohort):
    class Shifted(LinearRegression):
        def predict(self, X):
            return super().predict(X) + X[:, 0]

    plain, shifted = (
        fitted(cohort(), model, augment="none").metrics_ for model in (LinearRegression(), Shifted())
    )
    assert shifted["outcome_loss"] > 3 * plain["outcome_loss"]
    assert [shifted["r_loss"], shifted["dr_loss"]] == pytest.approx(
        [plain["r_loss"], plain["dr_loss"]], rel=1e-4
    )


@pytest.mark.parametrize("routed", [False, True])
def test_a_grid_search_finds_the_better_model(cohort, routed):
    X, y, t, _ = cohort(400)
    estimator = EffectEstimator(Ridge(), **QUICK | {"augment": "none"})
    search = GridSearchCV(estimator, {"model__alpha": [1e5, 1]}, cv=2, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=routed):
        search.fit(*((X, y) if routed else (X.assign(drug=t), y)), treatment=t if routed else "drug")
    assert search.best_params_ == {"model__alpha": 1}
    assert list(search.best_estimator_.feature_names_in_) == list(X)
