"""β: the loss of ordinary training, stretch by stretch."""

import math
from typing import Any

import keras
import tensorflow as tf

from deepclo_tf._compat import distribution
from deepclo_tf.engine.trial import borrowed, check_compiled
from deepclo_tf.errors import DivergedError, InputError, whole_number
from deepclo_tf.syllabus.stretches import StretchWatcher


class Baseline(list[float]):
    """One β per stretch. It remembers how it was measured, so that ω compares like with like."""

    pi: int
    is_on_probe: bool


def measure_baseline(
    model: keras.Model,
    batches: tf.data.Dataset,
    *,
    pi: int = 500,
    stretches: int = 1,
    probe: Any = None,
    **fit_options: Any,
) -> list[float]:
    """Train on `batches` for `stretches` × `pi` steps, and return each stretch's loss.

    The model, its optimizer and its history are then put back as they were.

    Args:
        batches: the training pipeline as it is without a curriculum, augmentation included.
        probe: held-out data, to measure its loss after each stretch instead of the training loss.
        fit_options: whatever else shapes the loss in the real `fit`, such as `class_weight`,
            `steps_per_epoch` or `callbacks` with a learning-rate schedule.
    """
    check_compiled(model)
    recorder = _Recorder(pi, whole_number("stretches", stretches), probe)
    steps = recorder.pi * stretches
    if not isinstance(batches, tf.data.Dataset):
        raise InputError(f"batches must be a tf.data.Dataset; received {type(batches).__name__}.")
    if batches.cardinality() == tf.data.INFINITE_CARDINALITY:
        fit_options.setdefault("steps_per_epoch", steps)
    if not model.built:
        model(next(iter(batches))[0])
    callbacks = [*(fit_options.pop("callbacks", None) or ()), recorder]
    with borrowed(model):
        distribution.fit(model, batches, **fit_options | {"epochs": steps, "callbacks": callbacks})
    if len(recorder.losses) < stretches or not all(map(math.isfinite, recorder.losses)):
        raise DivergedError(
            f"Ordinary training gave the losses {recorder.losses} for {stretches} stretches, which "
            "is no baseline. Lower the learning rate if it diverged, and let no callback stop it."
        )
    return recorder.losses


class _Recorder(StretchWatcher):
    def __init__(self, pi: int, stretches: int, probe: Any) -> None:
        super().__init__(pi, probe)
        self._stretches = stretches
        self.losses = Baseline()
        self.losses.pi, self.losses.is_on_probe = self.pi, probe is not None

    def _on_stretch_end(self, loss: float) -> None:
        self.losses.append(loss)
        if len(self.losses) == self._stretches or not math.isfinite(loss):
            self.model.stop_training = True
