"""What a reader of one kind of source is asked, and what it answers."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from deepclo_tf.datasets.data import Split

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """Checked options.

    Attributes:
        purpose: "training" needs no test split; "testing" needs one split, named "test".
    """

    size: tuple[int, int] | None = None
    value_range: tuple[float, float] | None = None
    skip_bad_images: bool = False
    purpose: Literal["both", "training", "testing"] = "both"


@dataclass(frozen=True)
class Contents:
    """What a source holds, before any missing split is made.

    Attributes:
        splits: those of "train", "validation" and "test" that the source has.
        class_names: the name of each label, the same in every split.
        digests: where known, a number for each training id that only its duplicates share.
        fix_validation: whether to hold out validation data now, the same for every seed.
    """

    splits: dict[str, Split]
    class_names: tuple[str, ...]
    digests: np.ndarray | None = None
    fix_validation: bool = False


def choose_splits(available: Mapping[str, T], request: Request) -> dict[str, T]:
    """Return the splits worth decoding, each under the name of the part that it will play.

    Published sets often keep their test labels secret, and are scored on the validation split.

    >>> choose_splits({"train": "a", "validation": "b"}, Request())
    {'train': 'a', 'test': 'b'}
    """
    chosen = {
        name: available[name] for name in ("train", "validation", "test") if name in available
    }
    if request.purpose == "testing":
        return {"test": list(chosen.values())[-1]}
    if request.purpose == "training":
        chosen.pop("test", None)
    elif "validation" in chosen and "test" not in chosen:
        log.info("The data has no labelled test split: testing on its validation split instead.")
        chosen["test"] = chosen.pop("validation")
    return chosen


def listed(names: Iterable[object], most: int = 10) -> str:
    """Quote the first few names for a message.

    >>> listed("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
