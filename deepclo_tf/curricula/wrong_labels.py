"""How many labels are wrong, and how much to learn from each."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

_SUREST_SHARE = 0.1
_FEWEST_SUREST = 50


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


def trust(label_shares: tf.Tensor, rate: tf.Tensor, classes: int) -> tf.Tensor:
    """Return each example's weight, given the probability that the model gives its label.

    Let labels be swapped for any other class at this `rate`. The gradient of their likelihood
    (Patrini et al., 2017) is then that of cross-entropy with these weights.
    """
    by_accident = rate / (classes - 1)
    by_merit = (1 - rate - by_accident) * label_shares
    weights = tf.where(rate > 0, by_merit / (by_merit + by_accident), tf.ones_like(by_merit))
    return tf.stop_gradient(weights)
