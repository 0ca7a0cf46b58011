"""The data and the model that settings describe."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf import files, models
from deepclo_tf._compat import distribution, versions
from deepclo_tf.datasets import Split
from deepclo_tf.engine import predictions
from deepclo_tf.experiments.runs import identity, optimizers
from deepclo_tf.experiments.runs.settings import Settings
from deepclo_tf.models.inspection import leaf_layers
from deepclo_tf.models.original_head import build_with_original_head
from deepclo_tf.syllabus.patches import order_patches

Preprocess = Callable[[tf.Tensor], tf.Tensor]


@contextlib.contextmanager
def fresh_session(precision: str = "float32") -> Iterator[None]:
    """Train under a dtype policy, and leave neither it nor the models' graphs behind."""
    before = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy(precision)
    tf.get_logger().addFilter(_is_not_about_retracing)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(_is_not_about_retracing)
        # Clearing would also forget the scope of a cluster, which runs only once anyway.
        if not tf.distribute.has_strategy():
            keras.backend.clear_session()
        keras.mixed_precision.set_global_policy(before)


def _is_not_about_retracing(record: logging.LogRecord) -> bool:
    """Each run traces its own model once, which TensorFlow takes for one function's retracing."""
    return "tf.function retracing" not in record.getMessage()


def build_model(
    settings: Settings, shape: Sequence[int], classes: int, *, seed: int, variable_size: bool
) -> keras.Model:
    """Return the model, uncompiled. Its first weights depend on the seed alone."""
    keras.utils.set_random_seed(seed)
    weights = None if settings.weights.lower() in ("random", "none") else settings.weights
    if settings.fixres_size:
        shape = (settings.fixres_size, settings.fixres_size, shape[-1])
    task: dict[str, Any] = {"input_shape": shape, "num_classes": classes, "weights": weights}
    if settings.recipe == "original" and str(settings.model).lower() in models.names():
        return build_with_original_head(settings.model, pooling=settings.pooling, **task)
    return models.build(settings.model, variable_size=variable_size, **task)


def compile_model(model: keras.Model, settings: Settings) -> None:
    nesterov = settings.recipe == "default"
    optimizer = optimizers.get(settings.optimizer, settings.learning_rate, nesterov=nesterov)
    if settings.weight_decay:
        kernels = [weight for weight in model.trainable_weights if len(weight.shape) > 1]
        versions.penalise(model, kernels, keras.regularizers.L2(settings.weight_decay / 2))
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))


def save_model(model: keras.Model, path: Path) -> None:
    """Save the model ready for `evaluate`, without the optimizer that trained it."""
    model.compile("sgd", model.loss, metrics=["accuracy"], **versions.WITHOUT_LOSS_SCALING)
    with files.replacing(path) as scratch:
        model.save(scratch)


def model_fingerprint(settings: Settings, shape: Sequence[int], classes: int) -> str | None:
    """Return a hash of what a user's model is made of. A zoo model is known by its name."""
    made_of: list[Any] = [identity.file_digest(name) for name in (settings.model, settings.weights)]
    if str(settings.model).lower() not in models.names():
        model = build_model(settings, shape, classes, seed=0, variable_size=False)
        made_of += [tuple(weight.shape) for weight in model.weights]
        for layer in leaf_layers(model):
            if not isinstance(layer, keras.layers.InputLayer):
                sizes = (getattr(layer, key, None) for key in ("rate", "strides", "activation"))
                made_of += [type(layer).__name__, *(getattr(v, "__name__", v) for v in sizes)]
    text = repr([each for each in made_of if isinstance(each, str | float | tuple)])
    return hashlib.sha256(text.encode()).hexdigest() if any(made_of) else None


def preprocessing(settings: Settings, side: int | None = None) -> Preprocess:
    """Return what every image goes through, in training and in evaluation alike."""

    def preprocess(images: tf.Tensor) -> tf.Tensor:
        if side is not None:
            images = tf.cast(tf.round(tf.image.resize(images, (side, side))), tf.uint8)
        if settings.patch_size:
            images = order_patches(
                images, settings.patch_measure, size=settings.patch_size, order=settings.patch_order
            )
        return images

    return preprocess


class Predictor:
    """A model's logits for the images of a split, read a batch at a time."""

    def __init__(self, model: keras.Model, preprocess: Preprocess) -> None:
        self._forward = predictions.forward_pass(model, preprocess)
        self._strategy = model.distribute_strategy

    def __call__(self, split: Split) -> np.ndarray:
        size = int(np.clip(2**20 // np.prod(split.images.shape[1:]), 4, 512))
        batches = np.array_split(np.arange(len(split)), -(-len(split) // size))
        logits = np.concatenate([self._forward(split.images[rows]) for rows in batches])
        return distribution.from_chief(self._strategy, logits)

    def probabilities(self, split: Split) -> np.ndarray:
        return np.exp(predictions.log_probabilities(self(split), True, None)).astype(np.float32)
