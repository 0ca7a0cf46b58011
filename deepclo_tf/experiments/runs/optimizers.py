"""Optimizers by name."""

import inspect
from typing import Any

import keras
import tensorflow as tf

from deepclo_tf._compat import versions
from deepclo_tf.errors import one_of

_ADDONS = "addons:"
_NOT_STANDALONE = {"LossScaleOptimizer", "MultiOptimizer", "AveragedOptimizerWrapper"}


def get(name: str, learning_rate: float, *, nesterov: bool) -> Any:
    """Return any Keras optimizer, or with `addons:NAME` any of TensorFlow Addons."""
    if is_addons := name.lower().startswith(_ADDONS):
        kinds = versions.addons_optimizers()
    else:
        kinds = versions.classes_in(keras.optimizers, keras.optimizers.Optimizer)
    name = name[len(_ADDONS) :] if is_addons else name
    name = one_of("optimizer", name, sorted(kinds.keys() - _NOT_STANDALONE))
    options: dict[str, Any] = {"learning_rate": learning_rate}
    if name in ("SGD", "SGDW"):
        options |= {"momentum": 0.9, "nesterov": nesterov}
    parameters = inspect.signature(kinds[name]).parameters
    # Lookahead and the averaging optimizers drive another one.
    if "optimizer" in parameters:
        return kinds[name](tf.keras.optimizers.legacy.Adam(learning_rate))
    # COCOB needs no rate, but a run sets and reports one.
    if "learning_rate" not in parameters:
        optimizer = kinds[name]()
        optimizer._set_hyper("learning_rate", learning_rate)
        return optimizer
    # The run's weight decay is already in the loss.
    if (decay := parameters.get("weight_decay")) and decay.default is decay.empty:
        options["weight_decay"] = 0.0
    return kinds[name](**options)
