"""Tell what kind of source the user named, read it, and make the splits that it lacks."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from deepclo_tf.datasets import arrays, catalog, folder, pixels
from deepclo_tf.datasets.data import Data, Split
from deepclo_tf.datasets.labels import match_classes
from deepclo_tf.datasets.reading import Contents, Request, listed
from deepclo_tf.datasets.splitting import TEST_FRACTION, VALIDATION_FRACTION, hold_out
from deepclo_tf.errors import InputError

log = logging.getLogger(__name__)

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Data


def load(
    source: Source,
    *,
    image_size: int | Sequence[int] | None = None,
    value_range: Sequence[float] | None = None,
    skip_bad_images: bool = False,
    test_data: Source | None = None,
) -> Data:
    """Return a classification task, its images as uint8 (N, H, W, C).

    >>> data = load("digits")
    >>> len(data.train), len(data.test), data.image_shape
    (1438, 359, (8, 8, 1))

    Args:
        source: "digits", an .npz file, a folder with a subfolder for each class, the name of a
            TensorFlow Datasets set, or a mapping with the keys of an .npz file: `x_train`,
            `y_train` and optionally `x_test`, `y_test`, `x_val`, `y_val`, `class_names`.
            A `Data` is returned as it is, unless `image_size` or `test_data` changes it.
        image_size: a side, or (height, width), to stretch every image to.
        value_range: the values of black and white in images that are not uint8.
        skip_bad_images: leave out a folder's unreadable images, instead of refusing the folder.
        test_data: another source to test on. Its classes are matched by name.

    Raises:
        InputError: if the source cannot be read, or is not a classification task.
    """
    request = Request(
        size=pixels.checked_size(image_size),
        value_range=pixels.checked_range(value_range),
        skip_bad_images=skip_bad_images,
        purpose="both" if test_data is None else "training",
    )
    if isinstance(source, Data) and image_size is None and test_data is None:
        return source
    contents = _read(source, request)
    _check_classes(contents)
    train = contents.splits["train"]
    validation, test = contents.splits.get("validation"), contents.splits.get("test")

    if test_data is not None:
        test = load_test(
            test_data,
            class_names=contents.class_names,
            image_shape=train.images.shape[1:],
            value_range=value_range,
            skip_bad_images=skip_bad_images,
        )
    elif test is None:
        train, test = hold_out(train, TEST_FRACTION, digests=contents.digests)
        log.info("The data has no test split: holding out a fixed %d images for it.", len(test))
    if contents.fix_validation:
        train, validation = hold_out(train, VALIDATION_FRACTION, digests=contents.digests)
    return Data(train, validation, test, contents.class_names)


def load_test(
    source: Source,
    *,
    class_names: Sequence[str],
    image_shape: Sequence[int],
    value_range: Sequence[float] | None = None,
    skip_bad_images: bool = False,
) -> Split:
    """Return the source's test split, or else all of it, as a trained model needs it.

    Args:
        class_names: the model's classes. Labels are renumbered to them, by name.
        image_shape: the model's (height, width, channels). Images are converted to it.
    """
    height, width, channels = image_shape
    request = Request(
        size=(height, width),
        value_range=pixels.checked_range(value_range),
        skip_bad_images=skip_bad_images,
        purpose="testing",
    )
    contents = _read(source, request)
    test = match_classes(contents.splits["test"], contents.class_names, class_names)
    return _fitted(test, (height, width, channels))


def _read(source: Source, request: Request) -> Contents:
    if isinstance(source, Data):
        return _read_data(source, request)
    if isinstance(source, Mapping):
        return arrays.read_arrays(source, request)
    if not isinstance(source, str | os.PathLike) or source == "":
        raise InputError(
            "The data must be 'digits', an .npz file, an image folder, a TFDS name, or a mapping "
            f"with x_train and y_train; received {source!r:.60}."
        )
    if isinstance(source, str) and source.lower() == "digits":
        return arrays.read_digits(request)
    path = Path(os.path.expanduser(source))
    if os.path.isdir(path):
        return folder.read_folder(path, request)
    if os.path.isfile(path):
        return arrays.read_npz(path, request)
    if isinstance(source, str) and catalog.could_name(source):
        return catalog.read_catalog(source, request)
    raise InputError(f"There is no file or folder {path.absolute()}. Check the path.")


def _read_data(data: Data, request: Request) -> Contents:
    shape = (*(request.size or data.image_shape[:2]), data.image_shape[2])
    names = ["test"] if request.purpose == "testing" else ["train", "validation", "test"]
    splits = {name: _fitted(split, shape) for name in names if (split := getattr(data, name))}
    return Contents(splits, data.class_names)


def _fitted(split: Split, shape: tuple[int, ...]) -> Split:
    return dataclasses.replace(split, images=pixels.fit_images(split.images, shape))


def _check_classes(contents: Contents) -> None:
    names = contents.class_names
    if len(names) < 2:
        raise InputError(
            f"The data has only one class, {listed(names)}. Classification needs two or more: "
            "add images of another."
        )
    counts = np.bincount(contents.splits["train"].labels, minlength=len(names))
    if absent := [name for name, count in zip(names, counts, strict=True) if count == 0]:
        raise InputError(
            f"These classes have no training example: {listed(absent)}. Add some, or remove the "
            "classes from the other splits and from any class_names."
        )
