"""Training examples with stable ids."""

from __future__ import annotations

import functools
import hashlib
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from deepclo_tf.errors import InputError
from deepclo_tf.measures.pixels import ValueRange, check_batch, checked_range

_CHUNK_BYTES = 2**25
# Reading every file to recognise it would cost what saving scores is meant to spare.
_LOADED_SAMPLE = 64


class Examples:
    """Labelled images that a curriculum can fetch by id. An example's id is its row.

    Args:
        images: an array, a memory-mapped array, or, with `load`, a sequence of keys such as paths.
        labels: class numbers, (N,) or (N, 1), or one-hot rows. The model gets them as they are.
        load: turns one key into one image array. All images must have one shape.
        preprocess: TensorFlow ops that turn a batch of images into the model's input, such as
            normalisation. Curricula that consult the model use it too.
        weights: a sample weight for each example.
        value_range: for measures, unless the images are uint8.
    """

    def __init__(
        self,
        images: Any,
        labels: Any,
        *,
        load: Callable[[Any], Any] | None = None,
        preprocess: Callable[[tf.Tensor], tf.Tensor] | None = None,
        weights: Any = None,
        value_range: ValueRange | None = None,
    ) -> None:
        if isinstance(images, tf.data.Dataset):
            raise InputError("A dataset cannot be read by id. Use Examples.from_dataset(dataset).")
        if load is None and (tf.is_tensor(images) or not hasattr(images, "shape")):
            images = np.asarray(images)
        self._images, self._load = images, load
        self.labels = np.asarray(labels)
        self.weights = None if weights is None else np.asarray(weights, np.float32).ravel()
        self.preprocess = preprocess or (lambda images: images)
        self.value_range = checked_range(value_range)
        for name, column in (("labels", self.labels), ("weights", self.weights)):
            if column is not None and (column.shape[:1] != (len(images),) or not len(images)):
                raise InputError(
                    f"There are {len(images)} images but {name} has shape {column.shape}. "
                    "Give one row for each image, and at least one image."
                )
        self.classes = _class_numbers(self.labels)
        first = self.images(np.arange(1))
        if first.dtype.kind not in "buif":
            raise InputError(f"images holds {first.dtype}. For paths or other keys, pass load=.")
        self.image_shape, self.dtype = first.shape[1:], first.dtype
        check_batch(tf.TensorShape([None, *self.image_shape]), tf.uint8, None)

    @classmethod
    def from_dataset(cls, dataset: tf.data.Dataset, **options: Any) -> Examples:
        """Read a finite, unbatched dataset of `(image, label)` once, and number it in that order.

        This costs one pass, and a temporary file as large as the decoded images.
        """
        spec = dataset.element_spec
        if int(dataset.cardinality()) in (0, tf.data.INFINITE_CARDINALITY):
            raise InputError("The dataset must be finite and not empty. Remove .repeat() from it.")
        if not (isinstance(spec, tuple) and len(spec) == 2 and spec[0].shape.is_fully_defined()):
            raise InputError(
                f"Expected unbatched (image, label) pairs of one known size; received {spec}. "
                "Use .unbatch(), and resize the images."
            )
        with tempfile.TemporaryFile() as file:
            labels = []
            for images, batch_labels in dataset.batch(64).as_numpy_iterator():
                file.write(images.tobytes())
                labels.append(batch_labels)
            file.flush()
            shape = (sum(map(len, labels)), *spec[0].shape)
            stored = np.memmap(file, spec[0].dtype.as_numpy_dtype, "r", shape=shape)
        return cls(stored, np.concatenate(labels), **options)

    def __len__(self) -> int:
        return len(self.labels)

    def images(self, ids: np.ndarray) -> np.ndarray:
        """Return these examples' images, before `preprocess`."""
        if self._load is None:
            return np.asarray(self._images[ids])
        loaded = [np.asarray(self._load(self._images[i])) for i in ids.tolist()]
        shape = getattr(self, "image_shape", loaded[0].shape)
        for i, image in zip(ids, loaded, strict=True):
            if image.shape != shape:
                raise InputError(
                    f"load({self._images[i]!r}) gave shape {image.shape}, but the first image has "
                    f"{shape}. Resize inside load."
                )
        return np.stack(loaded)

    def _chunks(self, ids: np.ndarray, most: int = 1024) -> Iterator[np.ndarray]:
        image_bytes = int(np.prod(self.image_shape)) * self.dtype.itemsize
        size = int(np.clip(_CHUNK_BYTES // image_bytes, 1, most))
        return (ids[start : start + size] for start in range(0, len(ids), size))

    @functools.cached_property
    def _fingerprint(self) -> str:
        digest = hashlib.sha256(self.classes.astype("<i8").tobytes())
        ids = np.arange(len(self))
        if self._load is not None:
            ids = ids[:: max(1, len(self) // _LOADED_SAMPLE)]
            for key in self._images:
                digest.update(f"{key}\0".encode(errors="surrogateescape"))
        for chunk in self._chunks(ids):
            digest.update(self.images(chunk).tobytes())
        return digest.hexdigest()


def _class_numbers(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind in "buif" and labels.ndim <= 2 and np.isfinite(labels).all():
        if labels.ndim == 2 and labels.shape[1] > 1:
            return labels.argmax(axis=1).astype(np.int32)
        numbers = labels.ravel().astype(np.int32)
        if (numbers == labels.ravel()).all() and numbers.min() >= 0:
            return numbers
    raise InputError(
        "labels must be class numbers from 0, shaped (N,) or (N, 1), or one-hot rows; received "
        f"{labels.dtype} of shape {labels.shape}, starting {labels[:3].tolist()}."
    )
