"""One loss for every π steps. The fitness check and its baseline both measure it here."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf._compat import distribution
from deepclo_tf._compat.loss_meter import LossMeter
from deepclo_tf.engine import predictions
from deepclo_tf.engine.trial import check_compiled
from deepclo_tf.errors import InputError, whole_number

Logs = dict[str, Any] | None


class StretchWatcher(keras.callbacks.Callback):
    """Calls `_on_stretch_end` with the mean training loss, or with the loss on a probe."""

    def __init__(self, pi: int, probe: Any) -> None:
        super().__init__()
        self.pi = whole_number("pi", pi)
        self._probe = None if probe is None else predictions.in_batches(probe, "probe")
        if self._probe is not None and len(_parts(self._probe.element_spec)) not in (2, 3):
            raise InputError("probe needs labels: give (images, labels), or batches of them.")
        self._step = 0
        self._is_watching = True

    def _on_stretch_end(self, loss: float) -> None:
        raise NotImplementedError

    def on_train_begin(self, logs: Logs = None) -> None:
        check_compiled(self.model)
        self._step = 0
        self._is_watching = True
        self._meter = LossMeter(self.model)
        self._probe_loss = None if self._probe is None else _probe_loss(self.model, self._probe)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._meter.begin_epoch(self.params.get("steps"))

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        if self._step % self.pi == 0:
            self._meter.clear_if_spoilt()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._step += 1
        if not self._is_watching:
            return
        self._meter.end_step()
        if self._step % self.pi == 0:
            self._on_stretch_end(self._stretch_loss())

    def _stretch_loss(self) -> float:
        training_loss = self._meter.take_mean()
        return training_loss if self._probe_loss is None else self._probe_loss()


def _probe_loss(model: keras.Model, probe: tf.data.Dataset) -> Callable[[], float]:
    @tf.function(autograph=False)
    def summed(images: Any, labels: tf.Tensor, weights: Any = 1.0) -> tf.Tensor:
        losses = predictions.example_losses(model, labels, model(images, training=False))
        return tf.reduce_sum(losses * tf.reshape(tf.cast(weights, tf.float32), [-1]))

    # Tracing now refuses a probe that does not fit the model before any training is spent.
    traced = summed.get_concrete_function(*probe.element_spec)

    def mean() -> float:
        total = count = 0.0
        for batch in probe:
            total += float(traced(*batch))
            count += len(batch[1])
        return distribution.from_chief(model.distribute_strategy, np.array([total / count])).item()

    return mean


def _parts(spec: Any) -> tuple[Any, ...]:
    return spec if isinstance(spec, tuple) else (spec,)
