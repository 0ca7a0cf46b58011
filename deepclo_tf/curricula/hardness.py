"""Dynamic instance hardness: train more and more on the examples that stay hard."""

import math

import numpy as np

from deepclo_tf.curricula.registry import register
from deepclo_tf.engine.curriculum import Curriculum
from deepclo_tf.engine.view import View
from deepclo_tf.errors import number_in

_PARTS = 10


@register("select:hardness")
class Hardness(Curriculum):
    """Train on subsets drawn in proportion to each example's hardness, r ← γℓ + (1 − γ)r.

    This is DIHCL-Rand (Zhou, Wang and Bilmes, 2020) with the loss ℓ as the measure, not divided by
    the learning rate, which many schedules take to 0. The first tenth of training uses all data.
    Then each pass has a new subset. Examples that no step has seen yet are always in it.

    Source: *Curriculum Learning by Dynamic Instance Hardness*, read against tianyizhou/DIHCL. That
    code has only the three bandit forms, restarts the learning rate in each episode, and shrinks
    the subset by 0.9 to no less than 30%.

    Args:
        discount: γ.
        shrink: the subset's size is multiplied by this after each tenth of training.
    """

    needs_ids = True

    def __init__(self, *, discount: float = 0.95, shrink: float = 0.85) -> None:
        self._discount = number_in("discount", discount, "(0, 1]")
        self._shrink = number_in("shrink", shrink, "(0, 1]")

    def start(self, view: View) -> None:
        self.hardness = np.full(len(view.examples), np.nan, np.float32)
        self._subset = np.arange(len(view.examples))
        self._renewed_at = view.steps // _PARTS

    def pool(self, view: View) -> np.ndarray:
        if view.step >= self._renewed_at and self._shrink < 1:
            share = self._shrink ** min(view.step * _PARTS // view.steps, _PARTS - 1)
            size = max(round(share * len(self.hardness)), view.batch_size)
            # The first arrivals of a race at these rates are a draw without replacement.
            rates = np.nan_to_num(self.hardness, nan=np.inf)
            times = view.rng.exponential(size=len(rates)) / rates.clip(min=1e-12)
            self._subset = np.argsort(times, kind="stable")[: max(size, np.sum(times == 0))]
            self._renewed_at = view.step + math.ceil(len(self._subset) / view.batch_size)
        return self._subset

    def observe(self, view: View, ids: np.ndarray, log_probabilities: np.ndarray | None) -> None:
        # An example of no weight would stay hard for ever, and teach nothing.
        losses = view.losses[ids] * (view.weights(ids) > 0)
        old = self.hardness[ids]
        self.hardness[ids] = np.where(np.isnan(old), losses, old + self._discount * (losses - old))
