"""Hold out a stratified part of a split."""

import numpy as np

from deepclo_tf.datasets.data import Split
from deepclo_tf.errors import InputError

TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.1


def rows_by_class(labels: np.ndarray, classes: int = 0) -> list[np.ndarray]:
    """Return the rows of each class, in order.

    >>> rows_by_class(np.array([1, 0, 1]))
    [array([1]), array([0, 2])]
    """
    ends = np.bincount(labels, minlength=classes).cumsum()
    return np.split(np.argsort(labels, kind="stable"), ends[:-1])


def hold_out(
    split: Split,
    fraction: float,
    rng: np.random.Generator | None = None,
    *,
    digests: np.ndarray | None = None,
) -> tuple[Split, Split]:
    """Return the rest, and about `fraction` of each class. Both keep the order of `split`.

    Every class keeps an example, and gives at least one if it can.

    Args:
        rng: without it, the choice is fixed.
        digests: a number for each id. Examples that share one count once and stay together.
    """
    order = (rng or np.random.default_rng(0)).permutation(len(split))
    groups = np.arange(len(split)) if digests is None else digests[split.ids]
    labels, shuffled_groups = split.labels[order], groups[order]

    # A group may span classes, so the one that each class keeps is set aside before any is chosen.
    reserved = shuffled_groups[np.unique(labels, return_index=True)[1]]
    leaders = np.sort(np.unique(shuffled_groups, return_index=True)[1])
    is_free = ~np.isin(shuffled_groups[leaders], reserved)
    chosen = [
        rows[is_free[rows]][: max(1, round(fraction * len(rows)))]
        for rows in rows_by_class(labels[leaders])
    ]
    is_held = np.isin(groups, shuffled_groups[leaders[np.concatenate(chosen)]])
    if not is_held.any():
        raise InputError(
            f"Too few images to hold any out for validation and testing: each class needs one to "
            f"train on, and only {len(leaders)} different images are left. Add more."
        )
    return split.take(np.flatnonzero(~is_held)), split.take(np.flatnonzero(is_held))
