"""Measure every image of a split, holding only a chunk of them at a time."""

import math
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from deepclo_tf import measures
from deepclo_tf.datasets import Data, Split
from deepclo_tf.measures.measure import Measure

REFERENCE_CANDIDATES = 256
# Some measures hold each value as a few float64s.
_VALUES_PER_CHUNK = 2**21


def chunk_size(data: Data) -> int:
    fitting = max(1, _VALUES_PER_CHUNK // math.prod(data.image_shape))
    return min(fitting, REFERENCE_CANDIDATES)


def typical_row(train: Split, *, chunk: int, bins: int, seed: int) -> int:
    """Return the image of median entropy among a random few.

    The mean image would be a poor reference: it is a blur, with a histogram like no real image's.
    """
    drawn = np.sort(np.random.default_rng(seed).permutation(len(train))[:REFERENCE_CANDIDATES])
    entropy = measures.get("entropy", bins=bins)
    (entropies,) = values_of([entropy], train.take(drawn), None, chunk=chunk)
    return int(drawn[np.argsort(entropies, kind="stable")[len(drawn) // 2]])


def values_of(
    chosen: Sequence[Measure], split: Split, reference: np.ndarray | None, *, chunk: int
) -> np.ndarray:
    """Return (measures, images), reading each image once."""
    values = np.empty((len(chosen), len(split)))
    starts = range(0, len(split), chunk)
    for start in tqdm(starts, "Measuring", unit="chunk", leave=False, disable=None, delay=1):
        rows = np.arange(start, min(start + chunk, len(split)))
        # XLA compiles again for each new size, which costs more than measuring the padding.
        images = split.images[rows][np.arange(chunk) % len(rows)]
        for of_measure, measure in zip(values, chosen, strict=True):
            found = measure(reference, images) if measure.is_distance else measure(images)
            of_measure[rows] = found.numpy()[: len(rows)]
    return values
