"""Patch ordering (POR): sort the blocks of each image as a syllabus sorts a batch."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from deepclo_tf.errors import InputError, one_of, whole_number
from deepclo_tf.measures import pixels
from deepclo_tf.measures.measure import Measure, compiled
from deepclo_tf.measures.registry import MeasureLike, get
from deepclo_tf.syllabus import ordering


@tf.autograph.experimental.do_not_convert
def order_patches(
    images: Any,
    measure: MeasureLike = "entropy",
    *,
    size: int,
    order: str = "asc",
    bins: int | None = None,
    value_range: pixels.ValueRange | None = None,
) -> tf.Tensor:
    """Return `images` with the `size`×`size` blocks of each one sorted and laid out row by row.

    The blocks of an image are ordered as by `order(blocks, measure, method="anchor")`. Pixels only
    move, so the dtype and the shape stay.

    Args:
        images: a batch whose height and width are known, and multiples of `size`.
        measure, order, bins, value_range: as for `order`.

    >>> import numpy as np
    >>> busy_then_flat = np.array([[1, 2, 7, 7], [3, 4, 7, 7]], "uint8").reshape(1, 2, 4, 1)
    >>> order_patches(busy_then_flat, size=2).numpy()[0, :, :, 0].tolist()
    [[7, 7, 1, 2], [7, 7, 3, 4]]
    """
    measure = get(measure, bins=bins, value_range=value_range)
    descending = one_of("order", order, ordering.ORDERS) == "desc"
    size = whole_number("The patch size", size)
    images = pixels.as_batch(images, measure.value_range)
    _check_sides(images.shape, size)
    return tf.ensure_shape(_arranger(measure, descending, size)(images), images.shape)


def _check_sides(shape: tf.TensorShape, size: int) -> None:
    if not shape[1:].is_fully_defined():
        raise InputError(
            f"Patch ordering needs images of one known size; received shape {shape}. "
            "Resize them, or declare it with tf.ensure_shape."
        )
    height, width = shape[1:3]
    if height % size or width % size:
        fitting = [side for side in range(1, height + 1) if not (height % side or width % side)]
        raise InputError(
            f"The patch size {size} does not divide images of {height}×{width}. "
            f"Resize them, or choose from: {', '.join(map(str, fitting))}."
        )


@functools.lru_cache(maxsize=64)
def _arranger(measure: Measure, descending: bool, size: int) -> Callable[[tf.Tensor], tf.Tensor]:
    permute = ordering._permuter(measure, descending, "anchor")

    def arrange(images: tf.Tensor) -> tf.Tensor:
        rows, columns = images.shape[1] // size, images.shape[2] // size
        channels = images.shape[3:].num_elements()
        grid = tf.reshape(images, [-1, rows, size, columns, size, channels])
        blocks = tf.reshape(_swap(grid), [-1, rows * columns, size, size, channels])
        blocks = tf.map_fn(lambda of_one: tf.gather(of_one, permute(of_one)), blocks)
        grid = tf.reshape(blocks, [-1, rows, columns, size, size, channels])
        return tf.reshape(_swap(grid), tf.shape(images))

    # One compiled loop over the batch costs far less than a compiled call for each image.
    return compiled(measure, arrange)


def _swap(grid: tf.Tensor) -> tf.Tensor:
    """Exchange the axis of a block's rows with that of the grid's columns."""
    return tf.transpose(grid, [0, 1, 3, 2, 4, 5])
