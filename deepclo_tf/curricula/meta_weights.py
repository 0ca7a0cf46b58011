"""Meta-learnt weights: weight each example by what a step on it does for trusted examples."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from deepclo_tf._compat import versions
from deepclo_tf.costs import Cost
from deepclo_tf.curricula.registry import register
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.holdout import Holdout
from deepclo_tf.engine.task.predictions import example_losses
from deepclo_tf.engine.view import View
from deepclo_tf.errors import InputError, one_of

METHODS = ("reweight", "net")
# Meta-Weight-Net's hidden units, and its Adam.
_HIDDEN = 100
_NET_RATE, _NET_DECAY = 1e-3, 1e-4
_BETAS, _EPSILON = np.array([[0.9], [0.999]]), 1e-8

Batch = tuple[Any, Any]


@register(
    "meta_weights",
    variants=", ".join(METHODS),
    checks=("meta_weights:reweight", "meta_weights:net"),
)
class MetaWeights(Curriculum):
    """Learn each example's weight w by looking one step ahead, at the loss on trusted examples.

    With θ′ = θ − α∇ mean(wℓ) and L the mean loss of a trusted batch at θ′:

    - "reweight" takes w ∝ max(0, −∂L/∂w) at w = 0, scaled to a mean of 1. An example counts as far
      as its gradient agrees with the trusted one (Learning to Reweight; Ren et al., 2018).
    - "net" takes w = V(ℓ), where V is a network with 100 hidden units that makes one step of Adam
      on L before each step of training (Meta-Weight-Net; Shu et al., 2019).

    A step takes two more gradients, which are charged as scoring, and about four times as long.
    Trusted batches hold all classes equally often. The look-ahead sees no augmentation.

    Sources: *Learning to Reweight Examples for Robust Deep Learning*, read against
    uber-research/learning-to-reweight-examples, and *Meta-Weight-Net: Learning an Explicit Mapping
    for Sample Weighting*, read against xjtushujun/meta-weight-net. As in its `MW-Net.py`, V's
    weights are not normalised. Both papers trust only clean labels.

    Args:
        method: "reweight" or "net". The default is "net", but it leaves training alone unless
            `trusted` is given or every class has a reviewed label.
        trusted: the ids of examples whose labels are known to be right, or a boolean for each
            example. By default, those that a table of labels marks as reviewed. They are trained on
            too. A class without any has a tenth of its examples held out to serve instead, wrong
            labels and all.

    >>> MetaWeights("net", trusted=[0, 4, 7]).name
    'meta_weights:net'
    """

    lag = 0
    needs_ids = True

    def __init__(self, method: str | None = None, *, trusted: ArrayLike | None = None) -> None:
        self._method = "net"
        if method is not None:
            self._method = one_of("method of meta_weights", method, METHODS)
            self.name = f"meta_weights:{self._method}"
        self._is_insisted_on = method is not None or trusted is not None
        self._given = None if trusted is None else np.asarray(trusted)

    def start(self, view: View) -> None:
        if not versions.IS_KERAS_3:
            raise InputError(f"{self.name} needs Keras 3, to run the model at other weights.")
        classes = view.examples.require_classes(self.name)
        is_known = self._known(view)
        is_uncovered = ~np.isin(classes, classes[is_known])
        bounds = np.repeat([1, 1 / math.sqrt(_HIDDEN)], [2 * _HIDDEN, _HIDDEN + 1])
        self._net = view.random("weight net").uniform(-bounds, bounds).astype(np.float32)
        self._moments = np.zeros((2, len(bounds)))
        self._updates = 0
        if is_uncovered.any() and not self._is_insisted_on:
            # Unchecked labels hardly tell which others are wrong, so the weights would be noise.
            self.unused = ("pool", "weights")
            self.explanation = [
                "Shuffling, since not every class has a label that is known to be right. Review "
                "some, or name a method to trust unchecked labels, as in meta_weights:net."
            ]
            return

        held_out = Holdout(view).ids
        is_held = np.isin(np.arange(len(classes)), held_out) & is_uncovered
        # A class with no trusted example would get no weight, so one too rare to spare any is both.
        is_rare = is_uncovered & ~np.isin(classes, classes[is_held])
        self._trusted = np.flatnonzero(is_known | is_held | is_rare)
        self._pool = np.flatnonzero(~is_held)
        self.unused = () if is_held.any() else ("pool",)
        chances = 1 / np.bincount(classes[self._trusted])[classes[self._trusted]]
        self._chances = chances / chances.sum()
        self.explanation = [
            f"Trusting {is_known.sum():,} reviewed labels, and {(is_held | is_rare).sum():,} "
            f"unchecked ones, of which {is_held.sum():,} are held out of training."
        ]

        # Not under XLA, which lacks the second derivative of pooling in half precision.
        self._model = view.model
        self._look_ahead = tf.function(self._meta_gradient, reduce_retracing=True, autograph=False)

    def _known(self, view: View) -> np.ndarray:
        count, given = len(view.examples), self._given
        if given is None:
            reviewed = view.examples.metadata.get("reviewed")
            return np.zeros(count, bool) if reviewed is None else np.asarray(reviewed, bool)
        if given.dtype == bool and given.shape == (count,):
            return given
        if given.dtype.kind in "iu" and given.ndim == 1 and np.all((given >= 0) & (given < count)):
            return np.isin(np.arange(count), given)
        raise InputError(
            f"trusted must be ids from 0 to {count - 1}, or {count} booleans; received "
            f"{given!r:.60}."
        )

    def pool(self, view: View) -> np.ndarray:
        return self._pool

    def weights(self, view: View, ids: np.ndarray) -> np.ndarray:
        trusted = view.rng.choice(self._trusted, len(ids), p=self._chances)
        view.costs["scoring"].add(Cost(steps=2, examples=len(ids) + len(trusted)))
        with view.costs["scoring"].timed():
            batches = [(view.inputs(each), view.examples.targets(each)) for each in (ids, trusted)]
            if self._method == "reweight":
                gradient, _ = self._look_ahead(tf.zeros(len(ids)), *batches, np.float32(1))
                gains = np.maximum(-_finite(gradient), 0)
                return gains / (gains.mean() or 1)
            rate = np.float32(view.model.optimizer.learning_rate.numpy())
            gradient, losses = self._look_ahead(self._net, *batches, rate)
            self._update_net(_finite(gradient))
            return _finite(weight_net(self._net, losses))

    def _meta_gradient(
        self, parameters: tf.Tensor, batch: Batch, trusted: Batch, rate: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return ∂L/∂`parameters`, which are the weights or V's, and the batch's losses."""
        theta = [tf.convert_to_tensor(each) for each in self._model.trainable_variables]
        with tf.GradientTape(watch_accessed_variables=False) as outer:
            outer.watch(parameters)
            with tf.GradientTape(watch_accessed_variables=False) as inner:
                inner.watch(theta)
                losses, weights = self._losses(theta, batch), parameters
                if self._method == "net":
                    weights = weight_net(parameters, tf.stop_gradient(losses))
                loss = tf.reduce_mean(weights * losses)
            slopes = inner.gradient(loss, theta, unconnected_gradients="zero")
            ahead = [
                value - tf.cast(rate, value.dtype) * tf.convert_to_tensor(slope)
                for value, slope in zip(theta, slopes, strict=True)
            ]
            trusted_loss = tf.reduce_mean(self._losses(ahead, trusted))
        try:
            return outer.gradient(trusted_loss, parameters), losses
        except LookupError as error:
            raise InputError(
                f"{self.name} needs second derivatives, which a layer of this model lacks: {error}"
            ) from error

    def _losses(self, theta: list[tf.Tensor], batch: Batch) -> tf.Tensor:
        """Run in training mode, in a scope that keeps BatchNorm's and Dropout's state as it is."""
        inputs, labels = batch
        with keras.StatelessScope(list(zip(self._model.trainable_variables, theta, strict=True))):
            return example_losses(self._model, labels, self._model(inputs, training=True))

    def _update_net(self, gradient: np.ndarray) -> None:
        gradient = gradient + _NET_DECAY * self._net
        self._moments = _BETAS * self._moments + (1 - _BETAS) * [gradient, gradient**2]
        self._updates += 1
        mean, square = self._moments / (1 - _BETAS**self._updates)
        self._net = (self._net - _NET_RATE * mean / (np.sqrt(square) + _EPSILON)).astype(np.float32)

    def get_state(self) -> State:
        return {"net": self._net, "moments": self._moments, "updates": self._updates}

    def set_state(self, state: State) -> None:
        self._net, self._moments, self._updates = state["net"], state["moments"], state["updates"]


def weight_net(parameters: ArrayLike, losses: tf.Tensor) -> tf.Tensor:
    """Return V(ℓ) = sigmoid(v · relu(uℓ + b) + c), with u, b, v and c joined in one vector."""
    u, b, v, c = tf.split(parameters, [_HIDDEN, _HIDDEN, _HIDDEN, 1])
    return tf.sigmoid(tf.reduce_sum(v * tf.nn.relu(losses[:, None] * u + b), axis=1) + c)


def _finite(values: tf.Tensor) -> np.ndarray:
    """Half precision can overflow in a single step, which should then count for nothing."""
    return np.nan_to_num(values.numpy(), posinf=0, neginf=0)
