"""Read a folder of images through the disk cache."""

import dataclasses
import functools
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from deepclo_tf.datasets import cache, photos, pixels
from deepclo_tf.datasets.data import Split
from deepclo_tf.datasets.layout import Part, find_splits
from deepclo_tf.datasets.reading import Contents, Request, choose_splits, listed
from deepclo_tf.errors import InputError

log = logging.getLogger(__name__)

T = TypeVar("T")

_THREADS = min(8, os.cpu_count() or 1)
_FILES_A_TASK = 16
_MOST_NAMED = 20


def read_folder(root: Path, request: Request) -> Contents:
    found = find_splits(root)
    if "train" not in found and request.purpose != "testing":
        raise InputError(
            f"{root} has class folders only in {listed(found)}. Add a train folder that has them."
        )
    parts = choose_splits(found, request)
    labels, class_names = _number_classes(parts)
    files = [file for part in parts.values() for file in part.files]
    entry = _cached(root, files, request)

    # A file that was skipped has no row.
    rows = np.full(len(files), -1)
    rows[entry.tags] = np.arange(len(entry.tags))
    if skipped := [files[number] for number in np.flatnonzero(rows < 0)]:
        log.warning("Skipping unreadable images: %s.", listed(skipped, _MOST_NAMED))

    whole = Split(entry.images, np.concatenate(list(labels.values()))[entry.tags], entry.tags)
    splits, start = {}, 0
    for name, part in parts.items():
        own_rows = rows[start : start + len(part.files)]
        ids = np.flatnonzero(own_rows >= 0)
        if len(ids) == 0:
            raise InputError(f"None of the {name} images in {root} can be read. Replace them.")
        splits[name] = Split(whole.take(own_rows[ids]).images, labels[name][ids], ids, part.files)
        start += len(part.files)
    return Contents(splits, class_names, entry.digests[rows], fix_validation=len(found) == 1)


def _number_classes(parts: dict[str, Part]) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Number the first split's classes alphabetically. Other splits may differ from it in case."""
    numbers: dict[str, int] = {}
    names: list[str] = []
    for part in parts.values():
        earlier = {name.casefold(): number for number, name in enumerate(names)}
        for name in sorted(set(part.classes()) - set(numbers)):
            numbers[name] = earlier.get(name.casefold(), len(names))
            if numbers[name] == len(names):
                names.append(name)
    labels = {
        split: np.fromiter((numbers[name] for name in part.classes()), np.int64)
        for split, part in parts.items()
    }
    return labels, tuple(names)


def _cached(root: Path, files: list[str], request: Request) -> cache.Entry:
    options = dataclasses.astuple(request)
    with warnings.catch_warnings():
        # Pillow warns of odd metadata and large images without saying in which file.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        return cache.fetch(
            name=cache.key([str(root.resolve()), options]),
            stamp=cache.key(_signature(root, file) for file in files),
            decode=_Decoder(root, files, request).start,
        )


def _signature(root: Path, file: str) -> list[object]:
    try:
        status = os.stat(os.path.join(root, file))
    except OSError:  # A broken link, which the decoder will name.
        return [file]
    return [file, status.st_size, status.st_mtime_ns, status.st_mode]


class _Decoder:
    """Two passes over the files: a quick one to choose their common shape, then the decoding."""

    def __init__(self, root: Path, files: list[str], request: Request) -> None:
        self._root, self._files, self._request = root, files, request
        self._problems: dict[int, str] = {}

    def start(self) -> cache.Decoding:
        count = len(self._files)
        surveyed = cache.progress(self._each(photos.shape_of), "Checking", count)
        shapes = {shape for _, shape in surveyed}
        size = self._request.size or pixels.default_size({shape[:2] for shape in shapes})
        shape = (*size, max(shape[2] for shape in shapes))
        decode = functools.partial(
            photos.decode, shape=shape, value_range=self._request.value_range
        )
        return cache.Decoding(count - len(self._problems), shape, self._each(decode))

    def _each(self, read: Callable[[Path], T]) -> Iterator[tuple[int, T]]:
        """Yield the number and result of each readable file, then report the others."""
        numbers = range(len(self._files))
        tasks = [numbers[at : at + _FILES_A_TASK] for at in numbers[::_FILES_A_TASK]]
        attempt = functools.partial(self._attempt, read)
        with ThreadPoolExecutor(_THREADS) as pool:
            # A few tasks at a time, or results would pile up in memory ahead of a slow disk.
            for at in range(0, len(tasks), 2 * _THREADS):
                for results in pool.map(attempt, tasks[at : at + 2 * _THREADS]):
                    yield from results
        is_hopeless = len(self._problems) == len(self._files)
        if is_hopeless or (self._problems and not self._request.skip_bad_images):
            raise InputError(self._complaint())

    def _attempt(self, read: Callable[[Path], T], numbers: range) -> list[tuple[int, T]]:
        results = []
        for number in numbers:
            if number in self._problems:
                continue
            path = self._root / self._files[number]
            try:
                results.append((number, read(path)))
            except Exception as error:  # Damaged files raise errors of many kinds in Pillow.
                self._problems[number] = photos.explain(error, path)
        return results

    def _complaint(self) -> str:
        problems = sorted(self._problems.items())
        lines = [f"  {self._files[number]}: {reason}" for number, reason in problems[:_MOST_NAMED]]
        if len(problems) > _MOST_NAMED:
            lines.append(f"  and {len(problems) - _MOST_NAMED:,} more")
        heading = f"Cannot read {len(problems):,} of {len(self._files):,} images in {self._root}:"
        remedy = "Fix or remove them, or leave them out with --skip-bad-images (skip_bad_images)."
        return "\n".join([heading, *lines, remedy])
