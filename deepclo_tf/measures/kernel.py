"""The shape that every measure's computation takes.

A standalone kernel maps (N, D) rows of pixels and a number of bins to (N,) float64 values. A
distance kernel takes the same arguments, does once whatever work belongs to single images, and
returns `Distances`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

Row = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
# One image's number gives (N,) values against it. None gives (N, N), a reference to each row.
Against = Callable[[tf.Tensor | None], tf.Tensor]


class Distances(NamedTuple):
    """Values between the images of one batch.

    Attributes:
        row: `row(reference, candidates, first)` compares image number `reference` with the images
            numbered `candidates`. Entries before `first` are not wanted and may hold anything.
        table: all pairs at once, where that is one matrix product.
        contenders: `contenders(reference, candidates, first, sign)` is `sign * row(...)`, but may
            give +inf for any entry that is certainly not the smallest.
    """

    row: Row
    table: Callable[[], tf.Tensor] | None = None
    contenders: Callable[..., tf.Tensor] | None = None


def distances(against: Against) -> Distances:
    return Distances(
        row=lambda reference, candidates, first: tf.gather(against(reference), candidates),
        table=lambda: against(None),
    )


def of_reference(per_image: tf.Tensor, reference: tf.Tensor | None) -> tf.Tensor:
    """Return the reference's entry, shaped to broadcast against the candidates'."""
    return per_image[:, None] if reference is None else tf.gather(per_image, reference)


def products(left: tf.Tensor, right: tf.Tensor, reference: tf.Tensor | None) -> tf.Tensor:
    """Return dot products of the reference's row of `left` with every row of `right`."""
    if reference is None:
        return tf.matmul(double(left), double(right), transpose_b=True)
    return tf.reduce_sum(double(tf.gather(left, reference)) * double(right), axis=1)


def double(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float64)


def log2(values: tf.Tensor) -> tf.Tensor:
    return tf.math.log(values) / math.log(2)
