"""Augmentations by name. TensorFlow is loaded only once one is asked for.

An augmentation is `augment(images, seed)`: a uint8 batch, (N, H, W, C), and an integer seed of
shape (2,) in, a uint8 batch out. It keeps no state, so it is safe under a parallel `map`.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from deepclo_tf.errors import number_in, one_of, whole_number

Augment: TypeAlias = Callable[[Any, Any], Any]

NAMES = ("none", "flip", "standard")


def get(name: str | Augment) -> Augment | None:
    """Return the augmentation of that name, None for "none", or a callable as it is.

    "flip" mirrors half of the images. "standard" also shifts each by up to 1/8 of its side.
    """
    if callable(name):
        return name
    name = one_of("augmentation", name, NAMES)
    if name == "none":
        return None
    from deepclo_tf.datasets import transforms

    return {"flip": transforms.flip, "standard": transforms.flip_and_shift}[name]


def random_resized_crop(size: int, *, min_area: float = 0.08) -> Augment:
    """Return an augmentation that stretches a random part of each image to `size` × `size`.

    The part covers from `min_area` to all of the image, at an aspect ratio from 3/4 to 4/3.
    """
    from deepclo_tf.datasets import transforms

    return functools.partial(
        transforms.resized_crop,
        size=whole_number("size", size),
        min_area=number_in("min_area", min_area, "(0, 1]"),
    )
