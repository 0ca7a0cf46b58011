"""What a reader of one kind of source is asked, and what it answers."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from deepclo_tf.datasets.data import Split


@dataclass(frozen=True)
class Request:
    """Checked options. With `test_only`, the answer has one split, named "test"."""

    size: tuple[int, int] | None = None
    value_range: tuple[float, float] | None = None
    skip_bad_images: bool = False
    test_only: bool = False


@dataclass(frozen=True)
class Contents:
    """What a source holds, before any missing split is made.

    Attributes:
        splits: those of "train", "validation" and "test" that the source has.
        class_names: the name of each label, the same in every split.
        digests: where known, a number for each training id that only its duplicates share.
    """

    splits: dict[str, Split]
    class_names: tuple[str, ...]
    digests: np.ndarray | None = None


def listed(names: Iterable[object], most: int = 10) -> str:
    """Quote the first few names for a message.

    >>> listed("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
