"""Measures of histograms, in bits. `r` is the reference image and `x` the candidate."""

import tensorflow as tf

from deepclo_tf.measures.joint import FromEntropies, joint_distances
from deepclo_tf.measures.kernel import Distances, distances, double, log2, of_reference, products


def entropy(pixels: tf.Tensor, bins: int) -> tf.Tensor:
    """H(x) = −Σ p log p."""
    counts = _histograms(_binned(pixels, bins), bins)
    size = double(tf.shape(pixels)[1])
    bits = log2(size) - tf.reduce_sum(counts * log2(tf.maximum(counts, 1)), axis=1) / size
    is_flat = tf.reduce_max(counts, axis=1) == size
    return tf.where(is_flat, tf.zeros_like(bits), bits)


def joint_entropy(pixels: tf.Tensor, bins: int) -> Distances:
    """H(r,x), from the joint histogram of values at equal positions."""
    return _from_entropies(pixels, bins, lambda r, x, joint: joint)


def mutual_information(pixels: tf.Tensor, bins: int) -> Distances:
    """H(r) + H(x) − H(r,x)."""
    return _from_entropies(pixels, bins, lambda r, x, joint: r + x - joint)


def conditional_entropy(pixels: tf.Tensor, bins: int) -> Distances:
    """H(r,x) − H(r)."""
    return _from_entropies(pixels, bins, lambda r, x, joint: joint - r)


def information_variation(pixels: tf.Tensor, bins: int) -> Distances:
    """H(r) + H(x) − 2·MI."""
    return _from_entropies(pixels, bins, lambda r, x, joint: 2 * joint - r - x)


def normalised_mutual_information(pixels: tf.Tensor, bins: int) -> Distances:
    """MI / max(H(r), H(x)), and 1 if both images are flat."""

    def ratio(r: tf.Tensor, x: tf.Tensor, joint: tf.Tensor) -> tf.Tensor:
        larger = tf.maximum(r, x)
        return tf.where(larger > 0, (r + x - joint) / larger, tf.ones_like(larger))

    return _from_entropies(pixels, bins, ratio)


def cross_entropy(pixels: tf.Tensor, bins: int) -> Distances:
    """−Σ p_r log p_x, with one count added to every bin of both."""
    shares, surprises = _smoothed(pixels, bins)
    return distances(lambda reference: products(shares, surprises, reference))


def kl_divergence(pixels: tf.Tensor, bins: int) -> Distances:
    """Σ p_r log(p_r / p_x), with one count added to every bin of both."""
    shares, surprises = _smoothed(pixels, bins)
    own = tf.reduce_sum(shares * surprises, axis=1)

    def against(reference: tf.Tensor | None) -> tf.Tensor:
        return tf.maximum(products(shares, surprises, reference) - of_reference(own, reference), 0)

    return distances(against)


def _from_entropies(pixels: tf.Tensor, bins: int, formula: FromEntropies) -> Distances:
    return joint_distances(_binned(pixels, bins), bins, entropy(pixels, bins), formula)


def _binned(pixels: tf.Tensor, bins: int) -> tf.Tensor:
    levels = pixels if pixels.dtype == tf.uint8 else tf.cast(tf.round(pixels), tf.uint8)
    return levels if bins == 256 else tf.cast(tf.cast(levels, tf.int32) * bins // 256, tf.uint8)


def _histograms(binned: tf.Tensor, bins: int) -> tf.Tensor:
    # Image by image: one scatter for the batch would hold four bytes of index per value.
    def histogram(image: tf.Tensor) -> tf.Tensor:
        cells = tf.cast(image, tf.int32)
        return tf.scatter_nd(cells[:, None], tf.ones_like(cells), [bins])

    return double(tf.map_fn(histogram, binned, fn_output_signature=tf.TensorSpec([bins], tf.int32)))


def _smoothed(pixels: tf.Tensor, bins: int) -> tuple[tf.Tensor, tf.Tensor]:
    shares = (_histograms(_binned(pixels, bins), bins) + 1) / double(tf.shape(pixels)[1] + bins)
    return shares, -log2(shares)
