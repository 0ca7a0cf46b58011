"""Ordering through tf.data, against peers that give the same order."""

import functools
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import peers
import tensorflow as tf
import timing

import deepclo_tf as clo

# Measure, side, batch, window, and the windows in one turn for us, NumPy and pyitlib.
_CASES = [
    ("mi", 32, 8, 1, (600, 200, 3)),
    ("mi", 32, 128, 1, (12, 3, 0)),
    ("mi", 32, 32, 8, (4, 1, 0)),
    ("mi", 224, 8, 1, (32, 12, 0)),
    ("mi", 224, 128, 1, (2, 1, 0)),
    ("entropy", 32, 8, 1, (1500, 1500, 40)),
    ("entropy", 32, 128, 1, (300, 150, 3)),
    ("entropy", 224, 128, 1, (8, 4, 1)),
]


def against_peers(images: np.ndarray, _: np.ndarray, repeats: int) -> Iterator[list[str]]:
    warnings.filterwarnings("ignore", "Order within one batch")
    yield ["Work", "ms per window", "CPU ms", "First call, s", "Against NumPy", "Against pyitlib"]
    for measure, side, batch, window, counts in _CASES:
        ours = clo.Syllabus(measure, window=window)
        stages = {"ours": lambda data, batch=batch, ours=ours: data.batch(batch).apply(ours)}
        for peer in ("numpy", "pyitlib"):
            order = getattr(peers, f"{peer}_{measure}")
            stages[peer] = functools.partial(_by_peer, order, batch * window)
        pool = resized(images[: counts[0] * batch * window], side)
        data = tf.data.Dataset.from_tensor_slices((pool, np.arange(len(pool)))).repeat()

        started = time.perf_counter()
        expected = _ids(stages["ours"](data.take(batch * window)))
        first_call = time.perf_counter() - started
        rivals = {}
        for (name, stage), count in zip(stages.items(), counts, strict=True):
            if count:
                np.testing.assert_array_equal(_ids(stage(data.take(batch * window))), expected)
                rivals[name] = _timer(stage(data.take(count * batch * window)), count)
        times = timing.in_turns(rivals, repeats if batch * side < 20_000 else min(repeats, 3))
        yield [
            f"{measure}, {side}×{side}, batch {batch}" + f", window {window}" * (window > 1),
            *(
                f"{ms:,.2f}" if ms < 100 else f"{ms:,.0f}"
                for ms in 1000 * np.median(times["ours"], axis=0)
            ),
            f"{first_call:.1f}",
            timing.ratio(times["numpy"], times["ours"], 1),
            timing.ratio(times["pyitlib"], times["ours"], 0) if "pyitlib" in times else "not run",
        ]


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


def _by_peer(order: Callable[..., np.ndarray], size: int, data: tf.data.Dataset) -> tf.data.Dataset:
    def permuted(images: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rows = tf.numpy_function(order, [images], tf.int32)
        return tf.gather(images, rows), tf.gather(ids, rows)

    return data.batch(size).map(permuted)


def _ids(batches: tf.data.Dataset) -> np.ndarray:
    return np.concatenate([ids for _, ids in batches])


def _timer(batches: tf.data.Dataset, windows: int) -> Callable[[], np.ndarray]:
    drain = tf.function(
        lambda: batches.reduce(0, lambda count, batch: count + tf.size(batch[0])), autograph=False
    )

    def turn() -> np.ndarray:
        start = timing.clocks()
        drain().numpy()
        return (timing.clocks() - start) / windows

    return turn
