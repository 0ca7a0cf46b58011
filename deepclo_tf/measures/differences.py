"""Measures of pixel values. `r` is the reference image and `x` the candidate."""

import math
from collections.abc import Callable

import tensorflow as tf

from deepclo_tf.measures.kernel import Distances, double, of_reference, products

_C1 = (0.01 * 255) ** 2
_C2 = (0.03 * 255) ** 2
# The share of |r|² + |x|² that float64 cancellation can leave between identical images.
_CANCELLATION = 1e-14
# float32 adds this many products of bytes exactly, and is much quicker than float64.
_EXACT_TERMS = 256


def ssim(pixels: tf.Tensor, bins: int) -> Distances:
    """Structural similarity of whole images, from population moments."""

    def moments(image: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.reduce_sum(double(image)), tf.reduce_sum(double(image) ** 2)])

    size = double(tf.shape(pixels)[1])
    sums = tf.map_fn(moments, pixels, fn_output_signature=tf.TensorSpec([2], tf.float64))
    means = sums[:, 0] / size
    variances = sums[:, 1] / size - means**2

    def similarity(dots: tf.Tensor, reference: tf.Tensor | None, others: tf.Tensor) -> tf.Tensor:
        mean_r, variance_r = of_reference(means, reference), of_reference(variances, reference)
        mean_x, variance_x = tf.gather(means, others), tf.gather(variances, others)
        covariance = dots / size - mean_r * mean_x
        luminance = (2 * mean_r * mean_x + _C1) / (mean_r**2 + mean_x**2 + _C1)
        return luminance * (2 * covariance + _C2) / (variance_r + variance_x + _C2)

    dots = _pair_by_pair(pixels, lambda r, x: tf.reduce_sum(r * x)).row
    return Distances(
        row=lambda reference, others, first: similarity(
            dots(reference, others, first), reference, others
        ),
        table=lambda: similarity(_gram(pixels), None, tf.range(tf.size(means))),
    )


def psnr(pixels: tf.Tensor, bins: int) -> Distances:
    """20 log10(255 / √MSE), and +inf for identical images."""

    def decibels(squares: tf.Tensor) -> tf.Tensor:
        errors = squares / double(tf.shape(pixels)[1])
        return 20 * math.log10(255) - 10 / math.log(10) * tf.math.log(errors)

    return _from_squared_distances(pixels, decibels)


def l1(pixels: tf.Tensor, bins: int) -> Distances:
    """Σ |r − x|."""
    return _pair_by_pair(pixels, lambda r, x: tf.reduce_sum(tf.abs(r - x)))


def l2(pixels: tf.Tensor, bins: int) -> Distances:
    """√Σ (r − x)²."""
    return _from_squared_distances(pixels, tf.sqrt)


def max_norm(pixels: tf.Tensor, bins: int) -> Distances:
    """max |r − x|."""
    return _pair_by_pair(pixels, lambda r, x: tf.reduce_max(tf.abs(r - x)))


def _from_squared_distances(
    pixels: tf.Tensor, formula: Callable[[tf.Tensor], tf.Tensor]
) -> Distances:
    def table() -> tf.Tensor:
        gram = _gram(pixels)
        energies = tf.linalg.diag_part(gram)
        energies = energies[:, None] + energies
        squares = energies - 2 * gram
        return formula(
            tf.where(squares > _CANCELLATION * energies, squares, tf.zeros_like(squares))
        )

    row = _pair_by_pair(pixels, lambda r, x: formula(tf.reduce_sum((r - x) ** 2))).row
    return Distances(row, table)


def _gram(pixels: tf.Tensor) -> tf.Tensor:
    if pixels.dtype != tf.uint8:
        return products(pixels, pixels, None)
    padded = tf.pad(pixels, [[0, 0], [0, -tf.shape(pixels)[1] % _EXACT_TERMS]])
    blocks = tf.reshape(padded, [tf.shape(pixels)[0], -1, _EXACT_TERMS])
    blocks = tf.cast(tf.transpose(blocks, [1, 0, 2]), tf.float32)
    return tf.reduce_sum(double(tf.matmul(blocks, blocks, transpose_b=True)), axis=0)


def _pair_by_pair(
    pixels: tf.Tensor, pair: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
) -> Distances:
    """One candidate at a time, since a whole window in float64 would take eight times its size."""

    def row(reference: tf.Tensor, candidates: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        r = double(tf.gather(pixels, reference))

        def add(slot: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            value = pair(r, double(tf.gather(pixels, tf.gather(candidates, slot))))
            return slot + 1, tf.tensor_scatter_nd_update(values, [[slot]], [value])

        start = (first, tf.zeros_like(candidates, tf.float64))
        return tf.while_loop(lambda slot, _: slot < tf.size(candidates), add, start)[1]

    return Distances(row)
