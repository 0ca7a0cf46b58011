"""Join consecutive batches into one sequence, and cut it up again."""

from typing import Any

import tensorflow as tf


def joined(batches: tf.data.Dataset, window: int) -> tf.data.Dataset:
    """Turn batches into `(flat tensors, batch sizes)` for each window."""

    def sized(*element: Any) -> tuple[Any, tf.Tensor]:
        parts = tuple(tf.nest.flatten(element))
        return parts, tf.shape(parts[0])[0]

    # batch() would crash on a short last batch, so that one is padded and the padding dropped.
    def unpadded(parts: tuple[tf.Tensor, ...], sizes: tf.Tensor) -> tuple[Any, tf.Tensor]:
        rows = tf.reshape(tf.where(tf.reshape(tf.sequence_mask(sizes), [-1])), [-1])
        flat = tuple(_merge_first_axes(part) for part in parts)
        is_whole = tf.size(rows) == tf.shape(flat[0])[0]
        return tf.cond(is_whole, lambda: flat, lambda: gather(flat, rows)), sizes

    return batches.map(sized).padded_batch(window).map(unpadded)


def gather(parts: tuple[Any, ...], rows: tf.Tensor) -> tuple[Any, ...]:
    return tuple(tf.gather(part, rows) for part in parts)


def _merge_first_axes(part: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(part)
    merged = tf.reshape(part, tf.concat([[shape[0] * shape[1]], shape[2:]], axis=0))
    return tf.ensure_shape(merged, [None, *part.shape[2:]])
