"""The mean training loss of any run of steps, across epochs."""

import functools
import math
from typing import Any

import keras

from deepclo_tf.errors import InputError


class LossMeter:
    """Takes differences of the model's own loss tracker, which it leaves as it is.

    `logs["loss"]` will not do: it is a float32 running mean over the epoch.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self.total = self.count = 0.0
        self._mark = (0.0, 0.0)

    def tracker_was_reset(self) -> None:
        self._mark = (0.0, 0.0)

    def read(self) -> None:
        """Take in the step that has just ended."""
        total, count = self._reading()
        if count <= self._mark[1]:
            raise InputError(
                "The model's loss tracker missed a step, so the training loss is lost. In a batch "
                "callback, call the model directly instead of model.evaluate(). In a custom "
                "train_step, update the metric named 'loss'."
            )
        self.total += total - self._mark[0]
        self.count += count - self._mark[1]
        self._mark = (total, count)

    def take_mean(self) -> float:
        """Return the mean since the last one was taken."""
        mean = self.total / self.count if self.count else math.nan
        self.total = self.count = 0.0
        return mean

    def clear_if_spoilt(self) -> None:
        """Reset a tracker that is not finite: it would stay so for the rest of the epoch."""
        if not math.isfinite(self._mark[0]):
            self._tracker.reset_state()
            self.tracker_was_reset()

    def follow_a_reset(self) -> None:
        """Notice that another meter has cleared a spoilt tracker."""
        if not math.isfinite(self._mark[0]):
            self._mark = self._reading()

    def _reading(self) -> tuple[float, float]:
        return float(self._tracker.total.numpy()), float(self._tracker.count.numpy())

    @functools.cached_property
    def _tracker(self) -> Any:
        for metric in self._model.metrics:
            if metric.name == "loss" and hasattr(metric, "total") and metric.count.numpy() > 0:
                return metric
        raise InputError(
            "The model's metric named 'loss' has counted nothing. A custom train_step must update "
            "it with each step's loss, and no batch callback may reset it."
        )
