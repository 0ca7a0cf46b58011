"""Find the images in a folder, and tell its splits and classes from their paths."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from deepclo_tf.datasets.labels import composed
from deepclo_tf.datasets.reading import listed
from deepclo_tf.errors import InputError

log = logging.getLogger(__name__)

# Formats that Pillow may not read are here too, so that they are reported and not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".tga", ".avif", ".heic", ".heif", ".jxl"),
)
_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_SPLIT_SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True)
class Part:
    """One split's images: sorted paths from the top folder, the class folder being at `depth`."""

    files: list[str]
    depth: int

    def classes(self) -> Iterator[str]:
        return (composed(file.split("/")[self.depth]) for file in self.files)


def find_splits(root: Path) -> dict[str, Part]:
    """Return the labelled images of each split. A folder without splits is all "train"."""
    depth, folders = 0, _by_folder(_image_files(root), 0)
    # Unpacking an archive often leaves the data inside one more folder.
    while len(folders) == 1 and _is_nested(files := next(iter(folders.values())), depth):
        depth += 1
        folders = _by_folder(files, depth)
    if loose := folders.pop("", None):
        if not folders:
            raise InputError(
                f"The images in {root} have no classes. Put each class in its own subfolder, "
                "such as cat/ and dog/."
            )
        log.warning("Ignoring images that are in no class folder: %s.", listed(loose, 3))
    if not _has_splits(folders, depth):
        return {"train": Part([file for files in folders.values() for file in files], depth)}

    splits: dict[str, Part] = {}
    for folder, files in folders.items():
        split = _split_named(folder)
        if split is None:
            log.warning("Ignoring the folder %r, which is not train, val or test.", folder)
        elif split in splits:
            raise InputError(f"{root} has two {split} folders: {listed(folders)}. Merge them.")
        elif part := _split_folder(folder, files, depth):
            splits[split] = part
    return splits


def _split_named(folder: str) -> str | None:
    """Return the split that a folder's name mentions.

    >>> [_split_named(name) for name in ("Valid", "training_set", "test1", "trains")]
    ['validation', 'train', 'test', None]
    """
    words = re.findall(r"[^\W\d_]+", folder.lower())
    splits = {_SPLIT_SPELLINGS[word] for word in words if word in _SPLIT_SPELLINGS}
    return splits.pop() if len(splits) == 1 else None


def _has_splits(folders: dict[str, list[str]], depth: int) -> bool:
    """Tell train/cat/1.jpg from train/1.jpg, where "train" is a class beside "bus" and "car"."""
    named = [folder for folder in folders if _split_named(folder)]
    nested = [folder for folder in named if _is_nested(folders[folder], depth)]
    if not nested and len(named) == len(folders) and len(set(map(_split_named, named))) > 1:
        raise InputError(
            f"The folders {listed(named)} have no classes. Inside each, put each class in its own "
            f"subfolder, such as {named[0]}/cat/."
        )
    if nested and 2 * len(named) <= len(folders):
        raise InputError(
            f"Cannot tell whether {nested[0]!r} is a split or a class among {listed(folders)}. If "
            "a split, give that folder itself as the data. If a class, rename it."
        )
    return bool(nested)


def _split_folder(folder: str, files: list[str], depth: int) -> Part | None:
    if set(_by_folder(files, depth + 1)) == {folder}:  # train/train/, from train.zip
        depth += 1
    labelled = _in_subfolders(files, depth)
    if len(labelled) < len(files):
        log.warning("Ignoring the images in %r that are in no class folder.", folder)
    return Part(labelled, depth + 1) if labelled else None


def _is_nested(files: list[str], depth: int) -> bool:
    return 2 * len(_in_subfolders(files, depth)) > len(files)


def _in_subfolders(files: list[str], depth: int) -> list[str]:
    return [file for file in files if file.count("/") > depth + 1]


def _by_folder(files: list[str], depth: int) -> dict[str, list[str]]:
    """Group paths by their folder at `depth`, which is "" for a path that ends there."""
    groups = defaultdict(list)
    for file in files:
        groups[file.split("/")[depth] if file.count("/") > depth else ""].append(file)
    return dict(groups)


def _image_files(root: Path) -> list[str]:
    images: list[str] = []
    others: list[str] = []
    try:
        for file in _walk(root, "", frozenset()):
            (images if file.lower().endswith(_SUFFIXES) else others).append(file)
    except OSError as error:
        raise InputError(f"Cannot list the images in {root}: {error}.") from error
    if not images:
        found = f", only {listed(sorted(others), 3)}" if others else ""
        raise InputError(
            f"{root} holds no images{found}. Give a folder with a subfolder of images (.jpg, .png "
            "and the like) for each class."
        )
    if others:
        log.warning("Ignoring what is not an image: %s.", listed(sorted(others), 3))
    return sorted(images, key=composed)


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    """Yield every file and empty folder, following links unless they lead back up."""
    place = folder.resolve()
    if place in ancestors:
        return
    is_empty = True
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _LITTER:
                continue
            is_empty = False
            if entry.is_dir():
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {place})
            else:
                yield prefix + entry.name
    if is_empty and prefix:
        yield prefix
