"""The model's own training step, with a class mask, weights for doubtful labels and a loss tap."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf._compat import distribution
from deepclo_tf.curricula import wrong_labels
from deepclo_tf.engine import predictions
from deepclo_tf.engine.curriculum import Lesson
from deepclo_tf.engine.learner import Learner
from deepclo_tf.errors import InputError

# Augmentation keeps the inputs' magnitude within this factor. Normalisation does not.
_SAME_SCALE = 8


class TappedStep:
    """Builds a train function for the model without leaving any change on it.

    The model's `compute_loss` and `compute_metrics` are overridden only during a step.
    """

    def __init__(self, learner: Learner, needs: frozenset[str]) -> None:
        masks, taps, doubts = (need in needs for need in ("mask", "losses", "reviews"))
        self._learner, self._model = learner, learner.model
        self._strategy = self._model.distribute_strategy
        with self._strategy.scope():
            self._active = tf.Variable([True] * learner.classes, trainable=False) if masks else None
            self._losses = _per_replica(tf.zeros([0]), tf.TensorShape([None])) if taps else None
            self._wrong_share = tf.Variable(0.0, trainable=False) if doubts else None
            self._magnitude = _per_replica(tf.zeros([]), None)
        self._read_losses = distribution.gatherer(self._strategy, self._losses)
        self._latest = Lesson(np.arange(0))

    def train_function(self) -> Callable[[Any], Any]:
        model = self._model
        overrides = {"compute_loss": self._seeing(model.compute_loss, is_loss=True)}
        if self._active is not None:
            overrides["compute_metrics"] = self._seeing(model.compute_metrics, is_loss=False)

        with _overridden(model, train_function=None):
            function = distribution.new_train_function(model)

        def run(iterator: Any) -> Any:
            with _overridden(model, **overrides):
                return function(iterator)

        return run

    def prepare_for(self, lesson: Lesson) -> None:
        if self._active is not None and lesson.active is not self._latest.active:
            self._active.assign(lesson.active)
        if self._wrong_share is not None and lesson.wrong_share != self._latest.wrong_share:
            self._wrong_share.assign(lesson.wrong_share or 0.0)
        self._latest = lesson

    def losses(self, count: int) -> np.ndarray:
        """Return the latest step's loss on each of its `count` examples."""
        losses = self._read_losses()
        if len(losses) != count:
            raise InputError(
                f"The step computed {len(losses)} losses for a batch of {count}. Do not rebatch a "
                "course's dataset, and let a custom train_step call self.compute_loss."
            )
        return losses

    def check_inputs(self, ids: np.ndarray) -> None:
        """After a step, refuse a pipeline that feeds the model otherwise than a curriculum does."""
        seen = float(self._strategy.experimental_local_results(self._magnitude)[0].numpy())
        own = float(_magnitude(self._learner.inputs(ids)))
        if seen == 0 < own:
            raise InputError(
                "This curriculum needs train_step to call self.compute_loss(x, y, ...)."
            )
        if not own / _SAME_SCALE <= seen <= own * _SAME_SCALE:
            raise InputError(
                f"fit received values up to {seen:g}, but the curriculum asks the model about "
                f"values up to {own:g}. Move normalisation from .map() to Examples(preprocess=...)."
            )

    def _seeing(self, method: Callable[..., Any], *, is_loss: bool) -> Callable[..., Any]:
        @tf.autograph.experimental.do_not_convert
        def override(
            x: Any = None,
            y: Any = None,
            y_pred: Any = None,
            sample_weight: Any = None,
            *rest: Any,
            **more: Any,
        ) -> Any:
            if self._active is not None:
                labels, y_pred = self._learner.restricted(y, y_pred, self._active)
                y = labels if is_loss else y
            if is_loss:
                self._magnitude.assign(_magnitude(x))
                if self._losses is not None:
                    self._losses.assign(predictions.example_losses(self._model, y, y_pred))
                if self._wrong_share is not None:
                    sample_weight = self._doubting(y, y_pred, sample_weight)
            return method(x, y, y_pred, sample_weight, *rest, **more)

        return override

    def _doubting(self, labels: Any, outputs: Any, weights: Any) -> tf.Tensor:
        shares = predictions.label_shares(labels, outputs, self._learner.gives_logits)
        trust = wrong_labels.trust(shares, self._wrong_share, self._learner.classes)
        return trust if weights is None else trust * tf.reshape(tf.cast(weights, tf.float32), [-1])


def _magnitude(inputs: Any) -> tf.Tensor:
    return tf.reduce_max(tf.abs(tf.cast(tf.nest.flatten(inputs)[0][:4], tf.float32)))


def _per_replica(initial: tf.Tensor, shape: tf.TensorShape | None) -> tf.Variable:
    on_read = tf.VariableSynchronization.ON_READ
    return tf.Variable(initial, trainable=False, shape=shape, synchronization=on_read)


@contextlib.contextmanager
def _overridden(model: keras.Model, **attributes: Any) -> Iterator[None]:
    own = vars(model)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)
