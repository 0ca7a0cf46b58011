"""Decode images once into a file of raw rows, and read them back by row number.

An entry is two files: `<name>.rows`, and `<name>.index`, which says what the rows were made from.
The index is removed first and put in place last, so an entry without one does not exist.
"""

import contextlib
import hashlib
import json
import math
import os
import shutil
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import filelock
import numpy as np
from tqdm import tqdm

from deepclo_tf.errors import InputError

VERSION = 1  # Raise it whenever the same source would decode to other bytes.


class DiskImages:
    """Images in a file. Plain reads keep resident memory flat, where a memory map would grow."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        batch = np.empty((len(rows), *self.shape[1:]), np.uint8)
        numbers = range(len(self))
        with self._lock:
            for image, row in zip(batch, np.asarray(rows).tolist(), strict=True):
                self._file.seek(numbers[row] * image.nbytes)
                if self._file.readinto(image.data) != image.nbytes:
                    raise OSError(f"{self._file.name} was cut short. Load the data again.")
        return batch


@dataclass(frozen=True)
class Decoding:
    """Up to `count` images of one shape, each with a number of the reader's choosing."""

    count: int
    shape: tuple[int, ...]
    tagged_images: Iterable[tuple[int, np.ndarray]]


@dataclass(frozen=True)
class Entry:
    """Decoded images, with each one's tag and a 64-bit hash of its pixels."""

    images: DiskImages
    tags: np.ndarray
    digests: np.ndarray


def directory() -> Path:
    if chosen := os.environ.get("DEEPCLO_CACHE"):
        return Path(os.path.expanduser(chosen))
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return Path(base or Path.home() / ".cache") / "deepclo"


def key(parts: Iterable[object]) -> str:
    """Hash JSON values, one at a time."""
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        digest.update(json.dumps([part]).encode())
    return digest.hexdigest()


@contextlib.contextmanager
def locked(name: str) -> Iterator[Path]:
    """Keep other processes away from the cache's files of this name, and yield their stem."""
    folder = directory()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / f"{name}.lock"):
            yield folder / name
    except OSError as error:
        raise InputError(
            f"Cannot use the image cache in {folder} ({error}). Set DEEPCLO_CACHE to a folder "
            "that you can write to and that has room."
        ) from error


def fetch(name: str, stamp: str, decode: Callable[[], Decoding]) -> Entry:
    """Return the entry `name`, replacing it first unless it was made from `stamp`."""
    stamp = f"{VERSION}:{stamp}"
    with locked(name) as stem:
        rows, index = stem.with_suffix(".rows"), stem.with_suffix(".index")
        if entry := _read(rows, index, stamp):
            return entry
        _write(rows, index, stamp, decode())
        return _open(rows, _load_index(index))


def _read(rows: Path, index: Path, stamp: str) -> Entry | None:
    """Return the entry, unless it is absent, out of date or damaged."""
    with contextlib.suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        stored = _load_index(index)
        if stored["stamp"] == stamp and stored["shape"].prod() == rows.stat().st_size:
            return _open(rows, stored)
    return None


def _load_index(index: Path) -> dict[str, np.ndarray]:
    with index.open("rb") as file:
        return dict(np.load(file))


def _open(rows: Path, stored: dict[str, np.ndarray]) -> Entry:
    images = DiskImages(rows, tuple(stored["shape"].tolist()))
    return Entry(images, stored["tags"], stored["digests"])


def _write(rows: Path, index: Path, stamp: str, decoding: Decoding) -> None:
    index.unlink(missing_ok=True)
    rows.unlink(missing_ok=True)
    _check_room(rows.parent, decoding)
    tags, digests = [], bytearray()
    with _replacing(rows) as file:
        for tag, image in progress(decoding.tagged_images, "Decoding", decoding.count):
            raw = image.tobytes()
            file.write(raw)
            tags.append(tag)
            digests += hashlib.blake2b(raw, digest_size=8).digest()
    with _replacing(index) as file:
        np.savez(
            file,
            stamp=stamp,
            shape=np.array([len(tags), *decoding.shape], np.int64),
            tags=np.array(tags, np.int64),
            digests=np.frombuffer(digests, "<u8"),
        )


def progress(images: Iterable, doing: str, count: int) -> tqdm:
    return tqdm(images, desc=doing, total=count, unit=" images", leave=False, disable=None)


def _check_room(folder: Path, decoding: Decoding) -> None:
    needed, free = decoding.count * math.prod(decoding.shape), shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"The decoded images need {needed / 1e9:.1f} GB, but {folder} has {free / 1e9:.1f} GB "
            "free. Choose a smaller --image-size, or set DEEPCLO_CACHE to a larger disk."
        )


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
