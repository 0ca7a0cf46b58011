"""The model in training, as a curriculum sees it."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf._compat import distribution
from deepclo_tf.costs import Cost
from deepclo_tf.engine import predictions
from deepclo_tf.engine.examples import Examples
from deepclo_tf.errors import InputError


class Learner:
    """Asks a model about examples by id, and charges each forward pass to `cost`."""

    def __init__(
        self, model: keras.Model, examples: Examples, cost: Cost, chunk: int = 256
    ) -> None:
        self.model, self._examples = model, examples
        self._cost, self._chunk = cost, chunk
        self.forward = predictions.forward_pass(model)
        self._losses = tf.function(self._masked_losses, reduce_retracing=True, autograph=False)

    def inputs(self, ids: np.ndarray) -> tf.Tensor:
        return self._examples.preprocess(tf.convert_to_tensor(self._examples.images(ids)))

    @functools.cached_property
    def _sample(self) -> np.ndarray:
        outputs = self.forward(self.inputs(np.arange(min(8, len(self._examples))))).numpy()
        if outputs.ndim != 2 or max(outputs.shape[1], 2) <= self._examples.classes.max():
            raise InputError(
                f"The labels go up to {self._examples.classes.max()}, but the model's output has "
                f"shape {(None, *outputs.shape[1:])}. Give it one output per class."
            )
        return outputs

    def check(self) -> None:
        """Refuse a model with too few outputs. This also builds one that has no weights yet."""
        _ = self._sample

    @property
    def classes(self) -> int:
        return max(self._sample.shape[1], 2)

    @functools.cached_property
    def gives_logits(self) -> bool:
        return predictions.are_logits(self.model, self._sample)

    def losses(self, ids: np.ndarray, active: np.ndarray | None) -> np.ndarray:
        """Return the compiled loss of each example."""
        examples = self._examples
        return self._over(
            ids, lambda ids: self._losses(examples.images(ids), examples.labels[ids], active)
        )

    def cross_entropies(self, ids: np.ndarray) -> np.ndarray:
        classes = self._examples.classes
        return self._over(
            ids, lambda ids: -self._logs(ids, None)[np.arange(len(ids)), classes[ids]]
        )

    def entropies(self, ids: np.ndarray, active: np.ndarray) -> np.ndarray:
        return self._over(ids, lambda ids: predictions.entropies(self._logs(ids, active)))

    def log_shares(self, ids: np.ndarray, view: Callable[[tf.Tensor], tf.Tensor]) -> np.ndarray:
        """Return (N, classes) log-probabilities, with `view` applied to the model's inputs."""
        return self._over(
            ids,
            lambda ids: predictions.log_probabilities(
                self.forward(view(self.inputs(ids))), self.gives_logits, None
            ),
        )

    def restricted(self, labels: Any, outputs: Any, active: tf.Tensor) -> tuple[Any, tf.Tensor]:
        """Return labels and outputs for a softmax over the active classes alone."""
        logits = outputs = predictions.single_output(outputs)
        if not self.gives_logits:
            # Keras keeps a softmax's input, through which inactive classes get exactly no gradient.
            logits = getattr(outputs, "_keras_logits", None)
            logits = tf.math.log(tf.maximum(outputs, 1e-30)) if logits is None else logits
        logits = tf.where(active, logits, tf.cast(predictions.EXCLUDED, logits.dtype))
        if smoothing := getattr(self.model.loss, "label_smoothing", 0):
            # Offset so that the loss's own smoothing ends up spread over the active classes.
            share = tf.cast(active, tf.float32) / tf.reduce_sum(tf.cast(active, tf.float32))
            offset = smoothing / (1 - smoothing) * (share - 1 / self.classes)
            labels = tf.cast(labels, tf.float32) + offset
        return labels, logits if self.gives_logits else keras.activations.softmax(logits)

    def _masked_losses(self, images: tf.Tensor, labels: tf.Tensor, active: Any) -> tf.Tensor:
        outputs = self.model(self._examples.preprocess(images), training=False)
        if active is not None:
            labels, outputs = self.restricted(labels, outputs, active)
        return predictions.example_losses(self.model, labels, outputs)

    def _logs(self, ids: np.ndarray, active: np.ndarray | None) -> np.ndarray:
        return predictions.log_probabilities(
            self.forward(self.inputs(ids)), self.gives_logits, active
        )

    def _over(self, ids: np.ndarray, compute: Callable[[np.ndarray], Any]) -> np.ndarray:
        self._cost.examples += len(ids)
        with self._cost.timed():
            parts = [compute(part) for part in self._examples._chunks(ids, self._chunk)]
            return distribution.from_chief(self.model.distribute_strategy, np.concatenate(parts))


class LossRecord:
    """Each example's latest training loss, NaN until it has one, and their mean."""

    def __init__(self, size: int) -> None:
        self.values = np.full(size, np.nan, np.float32)
        self._total, self._count = 0.0, 0

    @property
    def mean(self) -> float:
        return self._total / self._count if self._count else np.nan

    def update(self, ids: np.ndarray, losses: np.ndarray) -> None:
        ids, rows = np.unique(ids, return_index=True)
        is_finite = np.isfinite(losses[rows])
        ids, new = ids[is_finite], losses[rows][is_finite]
        old = self.values[ids]
        is_known = ~np.isnan(old)
        self._total += float(new.sum(dtype=np.float64) - old[is_known].sum(dtype=np.float64))
        self._count += len(ids) - int(is_known.sum())
        self.values[ids] = new

    def get_state(self) -> dict[str, Any]:
        return {"values": self.values.copy(), "total": self._total, "count": self._count}

    def set_state(self, state: dict[str, Any]) -> None:
        self.values = np.array(state["values"], np.float32)
        self._total, self._count = state["total"], state["count"]
