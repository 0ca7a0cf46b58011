"""SuperLoss: weight each example by a confidence that falls with its loss."""

import math

import numpy as np
import tensorflow as tf

from deepclo_tf.curricula.registry import register
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.view import View
from deepclo_tf.errors import number_in


@register("superloss")
class SuperLoss(Curriculum):
    """Weight a classifier's loss ℓ by σ = exp(−W(½ max(−2/e, (ℓ − τ) / λ))), W being Lambert's.

    σ minimises (ℓ − τ)σ + λ(log σ)², so these weights give that loss's gradient (Castells,
    Weinzaepfel and Revaud, 2020). They lie between 0 and e.

    Source: *SuperLoss: A Generic Loss for Robust Curriculum Learning*, read only against others'
    code, AlanChou/Super-Loss. The weights agree. That code fixes τ at log(classes).

    Args:
        threshold: τ, the loss at which σ is 1. By default, a running mean of the batches' losses
            that starts at log(classes).
        regularization: λ. The larger it is, the closer all weights are to 1.
        momentum: of that running mean.
    """

    lag = math.inf
    needs_ids = False

    def __init__(
        self, *, threshold: float | None = None, regularization: float = 1.0, momentum: float = 0.9
    ) -> None:
        self._fixed = None if threshold is None else number_in("threshold", threshold, "[0, inf)")
        self._regularization = number_in("regularization", regularization, "(0, inf)")
        self._momentum = number_in("momentum", momentum, "[0, 1)")
        self.unused = () if threshold is None else ("observe",)

    def start(self, view: View) -> None:
        self._mean = math.log(view.num_classes) if self._fixed is None else self._fixed
        self._threshold = view.variable(self._mean)

    def reweight(self, labels: tf.Tensor, log_probabilities: tf.Tensor) -> tf.Tensor:
        losses = -tf.reduce_sum(labels * log_probabilities, axis=1)
        excess = tf.cast((losses - self._threshold) / self._regularization, tf.float64)
        return tf.exp(-lambert_w(tf.maximum(excess / 2, -1 / math.e)))

    def observe(self, view: View, ids: np.ndarray, log_probabilities: np.ndarray | None) -> None:
        classes = view.examples.classes[ids]
        if log_probabilities is not None and len(labelled := np.flatnonzero(classes >= 0)):
            loss = -log_probabilities[labelled, classes[labelled]].mean()
            self.set_state({"mean": self._mean + (1 - self._momentum) * (float(loss) - self._mean)})

    def get_state(self) -> State:
        return {"mean": self._mean}

    def set_state(self, state: State) -> None:
        self._mean = state["mean"]
        self._threshold.assign(self._mean)


def lambert_w(x: tf.Tensor) -> tf.Tensor:
    """Return the w ≥ −1 with w·exp(w) = x, for float64 x ≥ −1/e, by Halley's method.

    >>> round(float(lambert_w(tf.constant(math.e, tf.float64))), 9)
    1.0
    """
    root = tf.sqrt(tf.maximum(2 + 2 * math.e * x, 0))
    w = tf.where(x < 0, root / (1 + root / 3) - 1, tf.math.log1p(tf.abs(x)))
    for _ in range(5):
        miss = w - x * tf.exp(-w)
        w -= tf.math.divide_no_nan(2 * (w + 1) * miss, 2 * (w + 1) ** 2 - (w + 2) * miss)
    return w
