"""Hash what a result depends on, so that a folder notices when any of it has changed."""

import hashlib
from pathlib import Path
from typing import Any

import keras
import numpy as np

from deepclo_tf.models.inspection import leaf_layers


def digest(value: Any) -> str:
    with np.printoptions(threshold=2**62, floatmode="unique"):
        return hashlib.sha256(repr(value).encode()).hexdigest()


def of_file(path: Any) -> str | None:
    if not (isinstance(path, str) and Path(path).is_file()):
        return None
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_layers(model: keras.Model | None, *paths: Any) -> str | None:
    """Hash a user's model by its files and the outline of its layers, alike in every release."""
    made_of: list[Any] = [of_file(path) for path in paths]
    if model is not None:
        made_of += [tuple(weight.shape) for weight in model.weights]
        for layer in leaf_layers(model):
            if not isinstance(layer, keras.layers.InputLayer):
                sizes = (getattr(layer, key, None) for key in ("rate", "strides", "activation"))
                made_of += [type(layer).__name__, *(getattr(v, "__name__", v) for v in sizes)]
    return (
        digest([e for e in made_of if isinstance(e, str | float | tuple)]) if any(made_of) else None
    )
