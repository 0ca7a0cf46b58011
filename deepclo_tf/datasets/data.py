"""What every data source returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np


class Images(Protocol):
    """uint8 images, (N, H, W, C), in memory or on disk. A NumPy array is one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Split:
    """Labelled images.

    Attributes:
        images: read them with an array of row numbers, a batch at a time.
        labels: class numbers, int64, (N,).
        ids: each example's row in the source's own split, before any was held out or dropped.
        files: for a folder, the relative path of each id.
    """

    images: Images
    labels: np.ndarray
    ids: np.ndarray
    files: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> Split:
        """Return these rows, without copying any image."""
        return Split(_Rows(self.images, rows), self.labels[rows], self.ids[rows], self.files)


@dataclass(frozen=True)
class Data:
    """A classification task. `validation` is None where the source has no such split."""

    train: Split
    validation: Split | None
    test: Split
    class_names: tuple[str, ...]

    @property
    def image_shape(self) -> tuple[int, ...]:
        return tuple(self.train.images.shape[1:])


@dataclass(frozen=True)
class _Rows:
    images: Images
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.images.shape[1:])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        return self.images[self.rows[rows]]
