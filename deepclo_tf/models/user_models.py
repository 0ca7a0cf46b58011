"""Fetch a user's own model, and hold it to the contract: one float32 logit per class out.

A model of your own is tried on two images, and a wrong input shape or number of outputs is refused.

- Logits are kept, and cast to float32 if need be.
- A last softmax or sigmoid activation, or `Softmax` layer, gives way to the values before it. One
  that cannot be removed gives the logarithm of its probabilities.
- One unit `z` for two classes, linear or sigmoid, gives the logits `[0, z]`.
"""

import os
from typing import Any, TypeGuard

import keras
import numpy as np
import tensorflow as tf
from keras import activations, layers

from deepclo_tf import imports
from deepclo_tf.errors import InputError
from deepclo_tf.models import files, marks
from deepclo_tf.models.inspection import declared_inputs, gist, try_on_noise
from deepclo_tf.models.zoo import Shape, Weights, wants_checkpoint, wants_imagenet


def load(source: object, shape: Shape, num_classes: int, weights: Weights) -> keras.Model:
    """Return the model that `source` stands for, made to keep the contract."""
    if wants_imagenet(weights) or wants_checkpoint(weights):
        raise InputError(
            f"The weights {str(weights)!r} can be loaded only for networks of the zoo. "
            "Load them inside your own model, or give a Keras weights file."
        )
    own = _fetch(source, shape, num_classes)
    classifier = _conform(own, shape, num_classes)
    if weights is not None:
        files.load_weights(weights, into=[own, classifier])
    is_file = isinstance(source, str | os.PathLike) and not _is_import(source)
    if (is_file or weights is not None) and not marks.pretrained_layers(classifier):
        marks.mark(classifier, marks.PRETRAINED)
    return classifier


def _fetch(source: object, shape: Shape, num_classes: int) -> keras.Model:
    if _is_import(source):
        with imports.working_directory():
            return _call(imports.load(source), source, shape, num_classes)
    if isinstance(source, str | os.PathLike):
        return files.load_model(source)
    if isinstance(source, keras.Model):
        raise InputError(
            "model is a Keras model, but each run needs a fresh one. "
            "Give the function that makes it, or save it and give the .keras file."
        )
    return _call(source, getattr(source, "__name__", repr(source)), shape, num_classes)


def _is_import(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and ":" in source and not source.endswith((".keras", ".h5"))


def _call(function: Any, label: str, shape: Shape, num_classes: int) -> keras.Model:
    remedy = "It must take input_shape and num_classes by keyword and return a Keras model."
    if not callable(function):
        raise InputError(f"The model {label} is not a name, a file or a function. {remedy}")
    try:
        model = function(input_shape=shape, num_classes=num_classes)
    except Exception as error:
        raise InputError(f"The model function {label} failed ({gist(error)}). {remedy}") from error
    if not isinstance(model, keras.Model):
        raise InputError(f"The model function {label} returned {type(model).__name__}. {remedy}")
    return model


def _conform(model: keras.Model, shape: Shape, num_classes: int) -> keras.Model:
    """Return `model` itself if it keeps the contract, or else wrapped so that it does.

    A final softmax or sigmoid activation is removed in place.
    """
    _check_input(model, shape)
    output = _checked_output(model, shape, num_classes)
    last = _final_layer(model)
    if last and getattr(last, "activation", None) in (activations.softmax, activations.sigmoid):
        last.activation = activations.linear
        output = try_on_noise(model, shape)

    is_binary = output.shape[1] == 1
    if is_binary and getattr(last, "activation", None) is not activations.linear:
        raise InputError(
            f"Cannot tell whether the one output of the model {model.name} is a logit or a "
            "probability. End it in Dense(1), Dense(1, activation='sigmoid') or Dense(2)."
        )
    gives_probabilities = not is_binary and _are_probabilities(output)
    is_float32 = output.dtype == tf.float32
    if declared_inputs(model) and is_float32 and not is_binary and not gives_probabilities:
        return model

    if declared_inputs(model) and isinstance(model.layers[-1], layers.Softmax):
        trimmed = keras.Model(model.inputs[0], model.layers[-1].input, name=model.name)
        return _conform(trimmed, shape, num_classes)

    images = keras.Input(shape)
    logits = layers.Activation("linear", dtype="float32")(model(images))
    if gives_probabilities:
        # The softmax is out of reach, but log p differs from its logits only by a constant.
        logits = getattr(keras, "ops", tf.math).log(logits + 1e-30)
    if is_binary:
        # softmax([0, z]) = [1 - sigmoid(z), sigmoid(z)]
        zeros = layers.Rescaling(0.0, dtype="float32")(logits)
        logits = layers.Concatenate(dtype="float32")([zeros, logits])
    return keras.Model(images, logits, name=f"{model.name}_logits")


def _check_input(model: keras.Model, shape: Shape) -> None:
    taken = [tuple(tensor.shape[1:]) for tensor in declared_inputs(model)]
    if len(taken) > 1:
        raise InputError(
            f"The model {model.name} has {len(taken)} inputs. Give it one, for the images."
        )
    if taken and not tf.TensorShape(taken[0]).is_compatible_with(shape):
        raise InputError(
            f"The model {model.name} takes inputs of shape {taken[0]}, but the images have shape "
            f"{shape}. Resize the images or change the model's input."
        )


def _checked_output(model: keras.Model, shape: Shape, num_classes: int) -> tf.Tensor:
    try:
        output = try_on_noise(model, shape)
    except Exception as error:
        raise InputError(
            f"The model {model.name} fails on images of shape {shape} ({gist(error)}). "
            "It must take a batch of them, of any length."
        ) from error
    remedy = f"End it in one Dense({num_classes}) layer, after pooling or flattening."
    if not tf.is_tensor(output):
        raise InputError(
            f"The model {model.name} gives a {type(output).__name__} of outputs, not one. {remedy}"
        )
    per_image = tuple(output.shape[1:])
    if per_image != (num_classes,) and (per_image, num_classes) != ((1,), 2):
        raise InputError(
            f"The model {model.name} gives outputs of shape {per_image} for each image, "
            f"but there are {num_classes} classes. {remedy}"
        )
    return output


def _final_layer(model: keras.Model) -> layers.Layer | None:
    """Return the layer that gives the output, or None if a bare operation does."""
    # Keras 3 lists a functional model's layers and bare operations together in `operations`.
    last = (getattr(model, "operations", None) or model.layers or [None])[-1]
    if isinstance(last, keras.Model):
        return _final_layer(last)
    return last if isinstance(last, layers.Layer) else None


def _are_probabilities(output: tf.Tensor) -> bool:
    values = tf.cast(output, tf.float32).numpy()
    tolerance = 1e-4 if output.dtype == tf.float32 else 1e-2
    return bool((values >= 0).all() and np.allclose(values.sum(axis=1), 1, atol=tolerance))
