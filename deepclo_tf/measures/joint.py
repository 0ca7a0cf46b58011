"""Distances that need the joint histogram of each pair, which is nearly all of their cost."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from deepclo_tf.measures.kernel import Distances, double, log2

# A formula of H(r), H(x) and H(r,x). It must be monotonic in the last.
FromEntropies = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
GoesOn = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

# So many counts, each below 2**31, have a product that float64 can hold.
_FACTORS = 32
# Far wider than any tie, so that no candidate which could tie is skipped.
_MARGIN = 1e-8


def joint_distances(
    binned: tf.Tensor, bins: int, entropies: tf.Tensor, formula: FromEntropies
) -> Distances:
    most = log2(double(tf.shape(binned)[1]))

    def value(r: tf.Tensor, x: tf.Tensor, joint: tf.Tensor) -> tf.Tensor:
        return tf.maximum(formula(r, x, tf.minimum(tf.maximum(joint, tf.maximum(r, x)), r + x)), 0)

    def sweep(reference: tf.Tensor, queue: tf.Tensor, sign: int, goes_on: GoesOn) -> tf.Tensor:
        """Return `sign` × the value of each image in the queue, and +inf after the stop."""
        offsets = tf.cast(tf.gather(binned, reference), tf.int32) * bins
        r, x = tf.gather(entropies, reference), tf.gather(entropies, queue)

        def cells_at(turn: tf.Tensor) -> tf.Tensor:
            return offsets + tf.cast(tf.gather(binned, _at(queue, turn)), tf.int32)

        # Each turn prepares the next one's cells. XLA would otherwise compute them twice.
        def compute(turn: tf.Tensor, best: tf.Tensor, cells: tf.Tensor, values: tf.Tensor) -> Any:
            found = sign * value(r, _at(x, turn), most - _mean_log_count(cells, bins * bins))
            values = tf.tensor_scatter_nd_update(values, [[turn]], [found])
            return turn + 1, tf.minimum(best, found), cells_at(turn + 1), values

        never, start = tf.constant(math.inf, tf.float64), tf.constant(0)
        state = (start, never, cells_at(start), tf.fill(tf.shape(queue), never))
        return tf.while_loop(lambda turn, best, *_: goes_on(turn, best), compute, state)[-1]

    def row(reference: tf.Tensor, candidates: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        wanted = tf.size(candidates) - first
        backwards = sweep(reference, candidates[::-1], 1, lambda turn, best: turn < wanted)
        return backwards[::-1]

    def contenders(
        reference: tf.Tensor, candidates: tf.Tensor, first: tf.Tensor, sign: int
    ) -> tf.Tensor:
        # H(r,x) lies between max(H(r), H(x)) and log2 of the number of values, which bounds each
        # candidate. Those with the best bounds go first, until no other can beat the best so far.
        r, x = tf.gather(entropies, reference), tf.gather(entropies, candidates)
        ends = [sign * value(r, x, joint) for joint in (tf.maximum(r, x), most)]
        count, never = tf.size(candidates), tf.constant(math.inf, tf.float64)
        bounds = tf.where(tf.range(count) >= first, tf.minimum(*ends), never)
        slots = tf.argsort(bounds)
        bounds = tf.gather(bounds, slots)

        def may_win(turn: tf.Tensor, best: tf.Tensor) -> tf.Tensor:
            return (turn < count - first) & (_at(bounds, turn) <= best + _MARGIN)

        values = sweep(reference, tf.gather(candidates, slots), sign, may_win)
        return tf.scatter_nd(slots[:, None], values, [count])

    return Distances(row, contenders=contenders)


def _mean_log_count(cells: tf.Tensor, table_size: int) -> tf.Tensor:
    """Return Σ c·log c over cells, divided by N: the mean over positions of their cell's log c."""
    # The narrower the counters, the more of the table stays in the processor's cache.
    is_small = cells.shape[0] is not None and cells.shape[0] <= tf.int16.max
    ones = tf.ones_like(cells, tf.int16 if is_small else tf.int32)
    counts = tf.gather(tf.scatter_nd(cells[:, None], ones, [table_size]), cells)
    counts = tf.pad(counts, [[0, -tf.size(cells) % _FACTORS]], constant_values=1)
    products = tf.reduce_prod(tf.reshape(double(counts), [_FACTORS, -1]), axis=0)
    return tf.reduce_sum(log2(products)) / double(tf.size(cells))


def _at(values: tf.Tensor, turn: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, tf.minimum(turn, tf.size(values) - 1))
