"""Ordering through tf.data, against peers that give the same order."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import peers
import tensorflow as tf
import timing

import deepclo_tf as clo
from deepclo_tf._compat.pipelines import without_lookahead

# Measure, side, batch, window, and the windows in one turn for us, NumPy and pyitlib.
_CASES = [
    ("mi", 32, 8, 1, (500, 200, 2)),
    ("mi", 32, 128, 1, (12, 4, 0)),
    ("mi", 32, 32, 8, (4, 2, 0)),
    ("mi", 224, 8, 1, (20, 10, 0)),
    ("mi", 224, 128, 1, (2, 1, 0)),
    ("entropy", 32, 8, 1, (1000, 500, 20)),
    ("entropy", 32, 128, 1, (300, 100, 2)),
    ("entropy", 224, 8, 1, (80, 40, 2)),
    ("entropy", 224, 128, 1, (8, 4, 0)),
]
# Windows that a syllabus may have ordered before a turn begins. They are read off the clock.
_READY = 3


def against_peers(images: np.ndarray, _: np.ndarray, repeats: int) -> Iterator[list[str]]:
    yield ["Work", "ms per window", "CPU ms", "First call, s", "Against NumPy", "Against pyitlib"]
    for measure, side, batch, window, counts in _CASES:
        size = batch * window
        pool = resized(images[: min(counts[1], 100) * size], side)
        started = time.perf_counter()
        ours = iter(_batches(pool, batch).apply(clo.Syllabus(measure, window=window)))
        expected = np.concatenate([next(ours)[1] for _ in range(window)])
        first_call = time.perf_counter() - started
        rivals = {"ours": _timer(ours, counts[0], per_window=window, ready=_READY)}
        for peer, count in zip(("numpy", "pyitlib"), counts[1:], strict=True):
            if count:
                theirs = iter(_by_peer(getattr(peers, f"{peer}_{measure}"), _batches(pool, size)))
                np.testing.assert_array_equal(next(theirs)[1], expected)
                rivals[peer] = _timer(theirs, count)
        times = timing.in_turns(rivals, repeats if batch * side < 20_000 else min(repeats, 3))
        milliseconds = 1000 * np.median(times["ours"], axis=0)
        yield [
            f"{measure}, {side}×{side}, batch {batch}" + f", window {window}" * (window > 1),
            *(f"{ms:,.2f}" if ms < 10 else f"{ms:,.0f}" for ms in milliseconds),
            f"{first_call:.1f}",
            timing.ratio(times["numpy"], times["ours"], 1),
            timing.ratio(times["pyitlib"], times["ours"], 0) if "pyitlib" in times else "not run",
        ]


def one_at_a_time(images: np.ndarray, _: np.ndarray, repeats: int) -> Iterator[list[str]]:
    """The MI chain of one batch, with no second batch ordered beside it."""
    yield ["Batch", "ms", "Against plain NumPy"]
    order = tf.function(lambda batch: clo.order(batch, "mi"))
    for size, count in ((8, 100), (128, 3)):
        rows = np.random.default_rng(0).permutation(len(images))[: size * count]
        batches = resized(images[rows], 32).reshape(count, size, 32, 32, -1)
        np.testing.assert_array_equal(order(batches[0]), peers.plain_mi(batches[0]))
        rivals = {
            "ours": functools.partial(_each, order, list(map(tf.constant, batches))),
            "numpy": functools.partial(_each, peers.plain_mi, batches),
        }
        times = timing.in_turns(rivals, repeats)
        milliseconds = 1000 * np.median(times["ours"][:, 0])
        yield [str(size), f"{milliseconds:.2f}", timing.ratio(times["numpy"], times["ours"], 1)]


def _each(order: Callable[..., object], batches: Sequence[object]) -> np.ndarray:
    start = timing.clocks()
    for batch in batches:
        order(batch)
    return (timing.clocks() - start) / len(batches)


def resized(images: np.ndarray, side: int) -> np.ndarray:
    return (
        np.stack(
            [
                tf.image.resize(image, (side, side)).numpy().round().astype(np.uint8)
                for image in images
            ]
        )
        if side != images.shape[1]
        else images
    )


def _batches(images: np.ndarray, size: int) -> tf.data.Dataset:
    """Return endless batches that cost almost nothing to read."""
    ids = np.arange(len(images)).reshape(-1, size)
    return tf.data.Dataset.from_tensor_slices((images[ids], ids)).repeat()


def _by_peer(order: Callable[..., np.ndarray], batches: tf.data.Dataset) -> tf.data.Dataset:
    def permuted(images: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rows = tf.numpy_function(order, [images], tf.int32)
        return tf.gather(images, rows), tf.gather(ids, rows)

    return without_lookahead(batches.map(permuted))


def _timer(
    batches: tf.data.Iterator, windows: int, per_window: int = 1, ready: int = 0
) -> Callable[[], np.ndarray]:
    def take_one(taken: tf.Tensor) -> list[tf.Tensor]:
        with tf.control_dependencies(list(batches.get_next())):
            return [taken + 1]

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)], autograph=False)
    def take(count: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(lambda taken: taken < count, take_one, [0])

    def turn() -> np.ndarray:
        take(ready * per_window)
        start = timing.clocks()
        take(windows * per_window)
        spent = timing.clocks() - start
        timing.wait_until_idle()
        return spent / windows

    return turn
