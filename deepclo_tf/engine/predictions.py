"""Read a classifier's outputs, be they logits, a softmax or one sigmoid unit."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from deepclo_tf.errors import InputError

# A logit this low has a probability of exactly 0, and still fits in float16.
EXCLUDED = -1e4


def forward_pass(
    model: keras.Model, preprocess: Callable[[Any], Any] = lambda inputs: inputs
) -> tf.types.experimental.GenericFunction:
    """Return inference as a graph. Inside `fit`, `predict` and `evaluate` would disturb it."""

    def forward(inputs: Any) -> tf.Tensor:
        return tf.cast(single_output(model(preprocess(inputs), training=False)), tf.float32)

    return tf.function(forward, reduce_retracing=True, autograph=False)


def single_output(outputs: Any) -> tf.Tensor:
    flat = tf.nest.flatten(outputs)
    if len(flat) != 1:
        raise InputError(f"This needs a model with one output; the model has {len(flat)}.")
    return flat[0]


def are_logits(model: keras.Model, outputs: ArrayLike) -> bool:
    """Tell logits from probabilities, by the compiled loss and by a sample of outputs."""
    outputs = np.asarray(outputs)
    declared = getattr(getattr(model, "loss", None), "from_logits", None)
    if declared or outputs.min() < 0 or outputs.max() > 1:
        return True
    is_one_unit = outputs.shape[-1] == 1
    return declared is None and not is_one_unit and not np.allclose(outputs.sum(-1), 1, atol=0.02)


def log_probabilities(outputs: ArrayLike, logits: bool, active: np.ndarray | None) -> np.ndarray:
    """Return (N, classes) natural logs of the softmax over the `active` classes."""
    scores = np.asarray(outputs, np.float64).reshape(np.shape(outputs)[0], -1)
    if scores.shape[1] == 1:
        scores = np.hstack([np.zeros_like(scores) if logits else 1 - scores, scores])
    if not logits:
        scores = np.log(np.maximum(scores, 1e-30))
    if active is not None:
        scores = np.where(active, scores, EXCLUDED)
    scores = scores - scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def label_shares(labels: tf.Tensor, outputs: Any, logits: bool) -> tf.Tensor:
    """Return the probability that each output gives its label, in graph ops."""
    shares = tf.cast(single_output(outputs), tf.float32)
    if shares.shape[-1] == 1:
        shares = tf.sigmoid(shares) if logits else shares
        shares = tf.concat([1 - shares, shares], axis=1)
    elif logits:
        shares = tf.nn.softmax(shares)
    if labels.shape.rank == 1 or labels.shape[-1] == 1:
        labels = tf.one_hot(tf.cast(tf.reshape(labels, [-1]), tf.int32), shares.shape[-1])
    return tf.reduce_sum(shares * tf.cast(labels, tf.float32), axis=1)


def entropies(log_shares: np.ndarray) -> np.ndarray:
    """Return each prediction's entropy in bits."""
    return -(np.exp(log_shares) * log_shares).sum(axis=1) / np.log(2)


def example_losses(model: keras.Model, labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """Return the compiled loss of each example, without weights or regularisation."""
    losses = tf.nest.flatten(model.loss)
    if len(losses) != 1 or losses[0] is None:
        raise InputError(f"This needs a model compiled with one loss; it has {model.loss!r}.")
    loss = keras.losses.get(losses[0])
    loss = loss() if isinstance(loss, type) else loss
    outputs, labels = single_output(outputs), tf.convert_to_tensor(labels)
    if outputs.shape[-1] == 1 and labels.shape.rank == outputs.shape.rank - 1:
        labels = labels[..., None]
    if outputs.dtype != tf.float32:
        outputs = tf.cast(outputs, tf.float32)
    unreduced = loss.call if isinstance(loss, keras.losses.Loss) else loss
    values = unreduced(tf.cast(labels, tf.float32), outputs)
    return tf.reduce_mean(tf.reshape(values, [tf.shape(outputs)[0], -1]), axis=1)


def in_batches(data: Any, argument: str) -> tf.data.Dataset:
    """Return held-out data, given as arrays or as a batched dataset, as a finite dataset."""
    if not isinstance(data, tf.data.Dataset):
        try:
            data = tuple(data) if isinstance(data, list) else data
            data = tf.data.Dataset.from_tensor_slices(data).batch(256)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{argument} must be arrays of one length, or a batched tf.data.Dataset: {error}"
            ) from error
    if int(data.cardinality()) in (0, tf.data.INFINITE_CARDINALITY):
        raise InputError(f"{argument} must be finite and not empty. Remove .repeat() from it.")
    return data
