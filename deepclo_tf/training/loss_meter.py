"""The mean training loss of any run of steps, across epochs."""

import math
from typing import Any

import keras

from deepclo_tf.errors import InputError


class LossMeter:
    """Takes differences of the model's own loss tracker, which it leaves as it is.

    `logs["loss"]` will not do: it is a float32 running mean over the epoch.
    """

    def __init__(self, model: keras.Model, total: float = 0.0, count: float = 0.0) -> None:
        self._model = model
        self.total, self.count = total, count
        self._mark = (0.0, 0.0)

    def tracker_was_reset(self) -> None:
        self._mark = (0.0, 0.0)

    def read(self) -> None:
        """Take in the steps since the last reading. Call it before Keras resets the tracker."""
        tracker = self._tracker()
        total, count = float(tracker.total.numpy()), float(tracker.count.numpy())
        if count < self._mark[1]:
            raise InputError(
                "The model's loss tracker was reset during an epoch, so the training loss is lost. "
                "In a batch callback, call the model directly instead of model.evaluate()."
            )
        self.total += total - self._mark[0]
        self.count += count - self._mark[1]
        self._mark = (total, count)

    def take_mean(self) -> float:
        """Return the mean since the last one was taken."""
        self.read()
        mean = self.total / self.count if self.count else math.nan
        self.total = self.count = 0.0
        return mean

    def clear_if_spoilt(self) -> None:
        """Reset a tracker that is not finite: it would stay so for the rest of the epoch."""
        if not math.isfinite(self._mark[0]):
            self._tracker().reset_state()
            self.tracker_was_reset()

    def _tracker(self) -> Any:
        for metric in self._model.metrics:
            if metric.name == "loss" and hasattr(metric, "total") and metric.count.numpy() > 0:
                return metric
        raise InputError(
            "The model's metric named 'loss' has counted nothing. A custom train_step must update "
            "it with each step's loss, and no batch callback may reset it."
        )
