"""From lessons to the batches that `fit` reads."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from deepclo_tf._compat.pipelines import without_autotuning, without_lookahead
from deepclo_tf.curricula.resolution import resized
from deepclo_tf.engine.curriculum import Lesson, Setting

Augment = Callable[..., tf.Tensor]


@tf.autograph.experimental.do_not_convert
def batches(
    serve: Callable[[int], tuple[int, Lesson]],
    setting: Setting,
    needs: frozenset[str],
    augment: Augment | None,
) -> tf.data.Dataset:
    """Return an endless dataset: choose, load, augment, preprocess, resize."""
    examples, size = setting.examples, setting.batch_size
    is_weighted = "weights" in needs or examples.weights is not None
    specs = [
        tf.TensorSpec([size, *examples.image_shape], examples.dtype),
        tf.TensorSpec([size, *examples.labels.shape[1:]], examples.labels.dtype),
        tf.TensorSpec([size], tf.float32),
        tf.TensorSpec([], tf.float32),
        tf.TensorSpec([2], tf.int64),
    ]

    def load(position: np.int64) -> list[Any]:
        serial, lesson = serve(int(position))
        weights = (
            np.ones(size, np.float32) if examples.weights is None else examples.weights[lesson.ids]
        )
        if lesson.weights is not None:
            weights *= lesson.weights
        images = examples.images(lesson.ids).astype(examples.dtype, copy=False)
        seed = np.array([setting.seed, serial], np.int64)
        return [images, examples.labels[lesson.ids], weights, np.float32(lesson.scale or 1), seed]

    def batch(position: tf.Tensor) -> tuple[tf.Tensor, ...]:
        loaded = tf.numpy_function(load, [position], [spec.dtype for spec in specs])
        for tensor, spec in zip(loaded, specs, strict=True):
            tensor.set_shape(spec.shape)
        images, labels, weights, scale, seed = loaded
        if augment is not None:
            convert = tf.function(augment) if inspect.isfunction(augment) else augment
            images = convert(images, seed=seed) if _needs_seed(augment) else convert(images)
        images = examples.preprocess(images)
        if "resize" in needs:
            images = resized(images, scale)
        return (images, labels, weights) if is_weighted else (images, labels)

    return without_autotuning(without_lookahead(tf.data.Dataset.counter().map(batch)))


def _needs_seed(augment: Augment) -> bool:
    seed = inspect.signature(augment).parameters.get("seed")
    return seed is not None and seed.default is seed.empty
