"""Data parameters: a learnt temperature for each example, and optionally for each class."""

import math

import numpy as np
import tensorflow as tf

from deepclo_tf.curricula.registry import register
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.view import View
from deepclo_tf.errors import number_in

_LOG_LIMIT = math.log(20)
_MOMENTUM = 0.9


@register("data_parameters")
class DataParameters(Curriculum):
    """Divide an example's logits z by a temperature σ, and learn σ by the same loss.

    ∂ℓ/∂σ = (z at the label − the mean of z under softmax(z/σ)) / σ², so σ grows where the model
    disagrees with the label, and damps that gradient (Saxena, Tuzel and DeCoste, 2019). The
    defaults are the authors' recipe for wrong labels, with a temperature for each example alone.

    σ is the sum of the parts that are learnt, and starts at 1. Each part stays from 1/20 to 20.
    Its logarithm follows SGD with momentum 0.9, in the steps that use it.

    Source: *Data Parameters: A New Family of Parameters for Learning a Differentiable Curriculum*,
    read against apple/ml-data-parameters. Their recipe also stops early. With `class_rate`, our
    parts both start at ½ where theirs start at 1 and 0.001, and a class's decay counts once a step
    where theirs counts once an example.

    Args:
        class_rate: the learning rate of each class's part. With 0, classes have none. The authors'
            0.1 is for 1,000 classes. With ten, it can leave a class that is never predicted.
        example_rate: the same for each example's part.
        decay: the weight decay of the logarithms.
    """

    lag = math.inf
    needs_ids = True

    def __init__(
        self, *, class_rate: float = 0.0, example_rate: float = 0.2, decay: float = 0.0
    ) -> None:
        self._class_rate = number_in("class_rate", class_rate, "[0, inf)")
        self._example_rate = number_in("example_rate", example_rate, "[0, inf)")
        self._decay = number_in("decay", decay, "[0, inf)")

    def start(self, view: View) -> None:
        classes, count = view.examples.require_classes(self.name), len(view.examples)
        # One vector holds the examples' parameters, and then the classes'.
        self._places = np.stack([np.arange(count), count + classes.astype(np.int64)], axis=1)
        self._rates = np.repeat([self._example_rate, self._class_rate], [count, view.num_classes])
        self._logs = np.full(len(self._rates), math.log(0.5), np.float32)
        if not (self._class_rate and self._example_rate):
            is_in_use = (np.arange(len(self._rates)) >= count) == bool(self._class_rate)
            self._logs = np.where(is_in_use, 0, -np.inf).astype(np.float32)
        self._velocities = np.zeros_like(self._logs)
        self._traced_places, self._traced_logs = map(view.variable, (self._places, self._logs))

    def adjust(self, log_probabilities: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        parts = tf.exp(tf.gather(self._traced_logs, tf.gather(self._traced_places, ids)))
        return log_probabilities / tf.reduce_sum(parts, axis=1, keepdims=True)

    def observe(self, view: View, ids: np.ndarray, log_probabilities: np.ndarray | None) -> None:
        z, places = np.asarray(log_probabilities), self._places[ids]
        parts = np.exp(self._logs[places])
        sigma = parts.sum(axis=1, keepdims=True)
        shares = np.exp((z - z.max(axis=1, keepdims=True)) / sigma)
        mean = (shares * z).sum(axis=1) / shares.sum(axis=1)
        by_sigma = (z[np.arange(len(ids)), view.examples.classes[ids]] - mean)[:, None] / sigma**2
        used, which = np.unique(places.ravel(), return_inverse=True)
        gradient = np.bincount(which, (by_sigma * parts).ravel()) / len(ids)
        is_learnt = self._rates[used] > 0
        used, gradient = used[is_learnt], np.nan_to_num(gradient[is_learnt])
        gradient += self._decay * self._logs[used]
        self._velocities[used] = _MOMENTUM * self._velocities[used] + gradient
        moved = self._logs[used] - self._rates[used] * self._velocities[used]
        self._logs[used] = moved.clip(-_LOG_LIMIT, _LOG_LIMIT)
        self._traced_logs.scatter_update(tf.IndexedSlices(self._logs[used], used))

    def get_state(self) -> State:
        return {"logs": self._logs.copy(), "velocities": self._velocities.copy()}

    def set_state(self, state: State) -> None:
        self._logs, self._velocities = state["logs"].copy(), state["velocities"].copy()
        self._traced_logs.assign(self._logs)
