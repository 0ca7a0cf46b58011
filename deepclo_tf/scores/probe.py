"""Training examples that a curriculum holds out for a while, and what the model makes of them."""

import math
from typing import NamedTuple

import numpy as np

from deepclo_tf.engine.view import View

_ONE_IN = 10
_MOST = 2000
# Two stretches of the same training differ by a few points, so only a wide gap counts.
_CLEAR_ODDS = 1.5
_SUREST_SHARE = 0.1
_FEWEST_SUREST = 50


class Probe:
    """A tenth of each class or less, and at most 2,000 examples. The rarest classes give none.

    Attributes:
        order: every id, the probe's last.
    """

    def __init__(self, view: View) -> None:
        classes = view.examples.classes
        by_class = np.lexsort((view.random("probe").random(len(classes), np.float32), classes))
        ranks = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
        period = max(_ONE_IN, math.ceil(len(classes) / _MOST))
        is_held = ranks % period == period - 1
        self.ids = by_class[is_held]
        self.order = np.concatenate([by_class[~is_held], self.ids])
        self.labels = classes[self.ids]

    def hits(self, view: View, scale: float) -> np.ndarray:
        """Return whether the model gets each example right, at this share of its size."""
        return view.log_probabilities(self.ids, scale=scale).argmax(axis=1) == self.labels


def is_clearly_worse(hits: np.ndarray, rival: np.ndarray) -> bool:
    """Tell whether the rival has far better odds of a hit, by more than chance (McNemar)."""
    lost, won = int((rival & ~hits).sum()), int((hits & ~rival).sum())
    ours, theirs = hits.mean(), rival.mean()
    has_better_odds = theirs * (1 - ours) > _CLEAR_ODDS * ours * (1 - theirs)
    return bool(has_better_odds) and lost - won > 2 * math.sqrt(lost + won)


class Disagreement(NamedTuple):
    """How many of a model's `surest` predictions on unseen examples are `against` the label.

    Where a model is sure it is mostly right, so their ratio is the share of wrong labels, plus a
    little for the model's own mistakes.
    """

    against: int
    surest: int

    @property
    def rate(self) -> float:
        return self.against / self.surest

    def exceeds(self, rate: float) -> bool:
        """Tell whether chance cannot explain the excess over `rate`: two standard errors."""
        return self.rate > rate + 2 * math.sqrt(rate * (1 - rate) / self.surest)


def disagreement(log_shares: np.ndarray, labels: np.ndarray) -> Disagreement:
    count = max(round(_SUREST_SHARE * len(labels)), min(_FEWEST_SUREST, len(labels) // 2))
    surest = np.argsort(-log_shares.max(axis=1), kind="stable")[:count]
    return Disagreement(int((log_shares[surest].argmax(axis=1) != labels[surest]).sum()), count)
