from itertools import product

import numpy as np
import pytest

from pssam_lightning.inference import policy
from pssam_lightning.inference.policy import Condition, Split, TreeSearch, chosen_arms, gain_over_one_arm
from pssam_lightning.inference.scores import Scores

CONDITIONS = [Condition(str(j), ("", ""), (j,), cut) for j in range(3) for cut in (-0.7, 0.0, 0.7)]


def problem(seed, arms):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 3))
    rewards = np.sin(x @ rng.normal(size=(3, arms))) + rng.normal(0, 0.3, (200, arms))
    return x, rewards - rewards[:, :1], rng.uniform(0.5, 2, 200)


def most_reward(x, rewards, depth):
    """By trying every tree."""
    if not depth:
        return rewards.sum(0).max()
    sides = [(holds, ~holds) for holds in (one.holds(x) for one in CONDITIONS)]
    return max(sum(most_reward(x[rows], rewards[rows], depth - 1) for rows in both) for both in sides)


@pytest.mark.parametrize(("depth", "arms"), list(product([1, 2, 3], [2, 4])))
def test_the_search_finds_what_trying_every_tree_finds(depth, arms, monkeypatch):
    monkeypatch.setattr(policy, "SPLIT_PRICE", 0)
    x, rewards, weight = problem(depth, arms)
    chosen = chosen_arms(TreeSearch(x, CONDITIONS, rewards, weight).best(depth), x)
    best = most_reward(x, rewards * weight[:, None], depth)
    assert weight @ rewards[np.arange(200), chosen] == pytest.approx(best, rel=0.03 if depth == 3 else 1e-4)


@pytest.mark.parametrize(("depth", "budget"), list(product([1, 2, 3], [0.05, 0.3, 0.6])))
def test_a_budget_is_kept_and_no_single_split_within_it_does_better(depth, budget):
    x, rewards, weight = problem(depth, 3)
    rewards[:, 1:] += 1

    def spent_and_won(tree):
        chosen = chosen_arms(tree, x)
        return np.average(chosen > 0, weights=weight), weight @ rewards[np.arange(200), chosen]

    spent, won = spent_and_won(TreeSearch(x, CONDITIONS, rewards, weight).best(depth, budget))
    stumps = [spent_and_won(Split(*parts)) for parts in product(CONDITIONS, range(3), range(3))]
    assert spent <= budget and won >= max(reward for share, reward in stumps if share <= budget) - 1e-9


@pytest.mark.parametrize(("budget", "gain"), [(1, 0.25), (0.5, 0.625)])
def test_the_gain_is_over_the_best_arm_or_a_lottery_for_it(budget, gain):
    effect = np.tile([2, 2, -0.5, -0.5], 50)
    benefits = Scores(np.outer(effect, [0, 1]), np.ones(200), np.zeros((200, 2)))
    found, single = gain_over_one_arm(benefits, (effect > 0).astype(int), budget)
    assert (found.value, single) == (pytest.approx(gain), 1)
