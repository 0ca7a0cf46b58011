"""Measures of pixel values. `r` is the reference image and `x` the candidate."""

import math

import tensorflow as tf

from deepclo_tf.measures.kernel import Distances, distances, double, of_reference, products

_C1 = (0.01 * 255) ** 2
_C2 = (0.03 * 255) ** 2
# The share of |r|² + |x|² that float64 cancellation can leave between identical images.
_CANCELLATION = 1e-14


def ssim(pixels: tf.Tensor, bins: int) -> Distances:
    """Structural similarity of whole images, from population moments."""
    size = double(tf.shape(pixels)[1])
    means = tf.reduce_sum(double(pixels), axis=1) / size
    variances = tf.reduce_sum(double(pixels) ** 2, axis=1) / size - means**2

    def against(reference: tf.Tensor | None) -> tf.Tensor:
        mean, variance = of_reference(means, reference), of_reference(variances, reference)
        covariances = products(pixels, pixels, reference) / size - mean * means
        luminance = (2 * mean * means + _C1) / (mean**2 + means**2 + _C1)
        return luminance * (2 * covariances + _C2) / (variance + variances + _C2)

    return distances(against, tabular=True)


def psnr(pixels: tf.Tensor, bins: int) -> Distances:
    """20 log10(255 / √MSE), and +inf for identical images."""

    def against(reference: tf.Tensor | None) -> tf.Tensor:
        errors = _squared_distances(pixels, reference) / double(tf.shape(pixels)[1])
        return 20 * math.log10(255) - 10 / math.log(10) * tf.math.log(errors)

    return distances(against, tabular=True)


def l1(pixels: tf.Tensor, bins: int) -> Distances:
    """Σ |r − x|."""
    return distances(lambda reference: tf.reduce_sum(_gaps(pixels, reference), axis=1))


def l2(pixels: tf.Tensor, bins: int) -> Distances:
    """√Σ (r − x)²."""
    return distances(lambda reference: tf.sqrt(_squared_distances(pixels, reference)), tabular=True)


def max_norm(pixels: tf.Tensor, bins: int) -> Distances:
    """max |r − x|."""
    return distances(lambda reference: tf.reduce_max(_gaps(pixels, reference), axis=1))


def _gaps(pixels: tf.Tensor, reference: tf.Tensor) -> tf.Tensor:
    return tf.abs(double(tf.gather(pixels, reference)) - double(pixels))


def _squared_distances(pixels: tf.Tensor, reference: tf.Tensor | None) -> tf.Tensor:
    if reference is not None:
        return tf.reduce_sum(_gaps(pixels, reference) ** 2, axis=1)
    gram = products(pixels, pixels, None)
    energies = tf.linalg.diag_part(gram)
    energies = energies[:, None] + energies
    squares = energies - 2 * gram
    return tf.where(squares > _CANCELLATION * energies, squares, tf.zeros_like(squares))
