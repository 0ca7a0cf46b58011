"""The same orders without TensorFlow: by pyitlib, the original's engine, and by tuned NumPy."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pyitlib import discrete_random_variable as drv

_TIE = 1e-10


def _on_plain_thread(order: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """TensorFlow's threads flush tiny floats to zero, which makes pyitlib return NaN."""
    thread = ThreadPoolExecutor(1)
    thread.submit(int).result()
    return functools.wraps(order)(lambda images: thread.submit(order, images).result())


@_on_plain_thread
def pyitlib_entropy(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1).astype(int)
    return _sorted(np.array([drv.entropy(row) for row in rows]))


@_on_plain_thread
def pyitlib_mi(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1).astype(int)
    chain, rest = [0], list(range(1, len(rows)))
    while len(rest) > 1:
        values = np.array([drv.information_mutual(rows[chain[-1]], rows[i]) for i in rest])
        chain.append(rest.pop(int(np.argmax(values <= values.min() + _TIE))))
    return np.array(chain + rest, np.int32)


def numpy_entropy(images: np.ndarray) -> np.ndarray:
    return _sorted(_entropies(images.reshape(len(images), -1)))


def numpy_mi(images: np.ndarray) -> np.ndarray:
    """Count into one reused table, read it back at the codes, and skip pairs that cannot win.

    `add.at` on narrow counters is quicker here than `bincount`, which makes a new int64 table.
    """
    rows = images.reshape(len(images), -1)
    entropies, rows, size = _entropies(rows), rows.astype(np.intp), rows.shape[1]
    logs = np.log2(np.maximum(np.arange(size + 1), 1))
    table = np.zeros(2**16, np.int16 if size < 2**15 else np.int32)
    ones = np.ones(size, table.dtype)
    chain, rest = [0], sorted(range(1, len(rows)), key=entropies.__getitem__)
    while len(rest) > 1:
        offsets, best, winner = rows[chain[-1]] << 8, np.inf, len(rows)
        for candidate in rest:
            value = entropies[chain[-1]] + entropies[candidate] - logs[size]
            if value > best + _TIE:
                break
            cells = offsets + rows[candidate]
            table.fill(0)
            np.add.at(table, cells, ones)
            value += logs.take(table.take(cells)).sum() / size
            if value < best - _TIE or (value <= best + _TIE and candidate < winner):
                best, winner = value, candidate
        chain.append(winner)
        rest.remove(winner)
    return np.array(chain + rest, np.int32)


def plain_mi(images: np.ndarray) -> np.ndarray:
    """As anyone would write it: `bincount`, read back at the codes, and no skipping."""
    rows = images.reshape(len(images), -1).astype(np.intp)
    entropies, size = _entropies(rows), rows.shape[1]
    logs = np.log2(np.maximum(np.arange(size + 1), 1))
    chain, rest = [0], list(range(1, len(rows)))
    while len(rest) > 1:
        pairs = (rows[chain[-1]] << 8) + rows[rest]
        values = entropies[rest] + [logs[np.bincount(cells)[cells]].mean() for cells in pairs]
        chain.append(rest.pop(int(np.argmax(values <= values.min() + _TIE))))
    return np.array(chain + rest, np.int32)


def _entropies(rows: np.ndarray) -> np.ndarray:
    shares = np.array([np.bincount(row, minlength=256) for row in rows]) / rows.shape[1]
    return -(shares * np.log2(np.maximum(shares, 1e-300))).sum(axis=1)


def _sorted(values: np.ndarray) -> np.ndarray:
    return np.argsort(values.round(10), kind="stable").astype(np.int32)
