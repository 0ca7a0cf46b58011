"""Fetch a user's own model from a file, an import path or a function."""

import contextlib
import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from typing import Any

import keras

from deepclo_tf.errors import InputError
from deepclo_tf.models import files
from deepclo_tf.models.contract import conform
from deepclo_tf.models.inspection import gist
from deepclo_tf.models.zoo import Shape, Weights, wants_imagenet


def load(source: object, shape: Shape, num_classes: int, weights: Weights) -> keras.Model:
    """Return the model that `source` stands for, made to keep the contract."""
    if wants_imagenet(weights):
        raise InputError(
            "ImageNet weights exist only for networks of the zoo. "
            "Load them inside your own model, or give a weights file."
        )
    own = _fetch(source, shape, num_classes)
    classifier = conform(own, shape, num_classes)
    if weights is not None:
        files.load_weights(weights, into=[own, classifier])
    return classifier


def _fetch(source: object, shape: Shape, num_classes: int) -> keras.Model:
    if isinstance(source, str) and _is_import_path(source):
        with _working_directory_importable():
            return _call(_import(source), source, shape, num_classes)
    if isinstance(source, str | os.PathLike):
        return files.load_model(source)
    if isinstance(source, keras.Model):
        raise InputError(
            "model is a Keras model, but each run needs a fresh one. "
            "Give the function that makes it, or save it and give the .keras file."
        )
    return _call(source, getattr(source, "__name__", repr(source)), shape, num_classes)


def _is_import_path(text: str) -> bool:
    return ":" in text and not text.endswith((".keras", ".h5"))


def _import(path: str) -> Any:
    if not re.fullmatch(r"[\w.]+:[\w.]+", path) or ".py:" in path:
        raise InputError(
            f"Cannot import {path!r}. Write module:function with dots and without .py, "
            "such as nets.mine:build for the function build in nets/mine.py."
        )
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        raise InputError(
            f"Cannot import {path!r} ({gist(error)}). The module must be installed or in the "
            f"working directory, {os.getcwd()}, and must define that function."
        ) from error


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


@contextlib.contextmanager
def _working_directory_importable() -> Iterator[None]:
    """An installed command, unlike `python -m`, does not import from the working directory."""
    directory = os.getcwd()
    sys.path.insert(0, directory)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(directory)
