"""The rows that a run's page shows and its report.csv holds, read from the run's folder alone.

In `report.csv`, the column `section` says `threshold`, `confusion`, `mistake` or `repair`, and the
threshold 0 is the score. An image has its `file`, if there is one, and an `id`, which is its row in
the source's own split.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepclo_tf import files
from deepclo_tf.recipes import intervals, metrics
from deepclo_tf.runs import mistakes, records, repairs, splits
from deepclo_tf.runs.records import Record, RunFolder

THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_SHARES = ("share", *metrics.ACCURACIES)
_COLUMNS = (
    *("section", "file", "id", "label", "predicted", "confidence", "images"),
    *(f"{name}{end}" for name in _SHARES for end in ("", "_low", "_high")),
    "unanswered_classes",
)


class Share(NamedTuple):
    """A share of images, with its 95% interval."""

    value: float
    low: float
    high: float


class Confusion(NamedTuple):
    """How many test images with one label, and what share of them, were taken for another."""

    label: str
    predicted: str
    images: int
    share: float


class Dispute(NamedTuple):
    """An image to which a model gives another class than its label. What is unknown is None."""

    file: str | None
    id: int | None
    label: str
    predicted: str
    confidence: float
    thumbnail: str | None


class Threshold(NamedTuple):
    """What comes of answering only where the likeliest class has at least this probability."""

    confidence: float
    images: int
    share: Share
    accuracy: Share | None
    balanced_accuracy: Share | None
    unanswered_classes: int


@dataclass(frozen=True)
class Rows:
    """Each list is empty where the run has no record of it.

    Attributes:
        labelled: how many training labels an audit could have repaired. None without one.
    """

    confusions: Sequence[Confusion]
    mistakes: Sequence[Dispute]
    thresholds: Sequence[Threshold]
    repairs: Sequence[Dispute]
    labelled: int | None


def read(run: RunFolder, result: Record, class_names: Sequence[str]) -> Rows:
    matrix = (result["test"] or {}).get("confusion_matrix")
    predictions = _arrays(run, "predictions.npz")
    repaired = _arrays(run, repairs.FILE)
    return Rows(
        confusions=confusions(np.array(matrix), class_names) if matrix else [],
        mistakes=list(_mistakes(run, predictions, class_names)) if predictions else [],
        thresholds=_thresholds(predictions) if predictions else [],
        repairs=list(_repairs(repaired, class_names)) if repaired else [],
        labelled=int(repaired["labelled"]) if repaired else None,
    )


def confusions(matrix: np.ndarray, class_names: Sequence[str]) -> list[Confusion]:
    """Return every confusion that occurred, the commonest first.

    >>> confusions(np.array([[3, 1], [0, 2]]), ["cat", "dog"])
    [Confusion(label='cat', predicted='dog', images=1, share=0.25)]
    """
    shares = matrix / matrix.sum(axis=1, keepdims=True).clip(min=1)
    found = (
        Confusion(class_names[row], class_names[k], int(matrix[row, k]), float(shares[row, k]))
        for row, k in np.argwhere(matrix)
        if row != k
    )
    return sorted(found, key=lambda each: (-each.images, -each.share))


def at_threshold(
    least: float, labels: np.ndarray, probabilities: np.ndarray, objects: np.ndarray
) -> Threshold:
    """Score the images that are answered. Balanced accuracy needs an answer in every class."""
    is_answered = probabilities.max(axis=1).astype(float) >= least
    is_right = (probabilities.argmax(axis=1) == labels)[is_answered]
    classes = labels[is_answered]
    unanswered = len(np.setdiff1d(labels, classes))
    return Threshold(
        confidence=least,
        images=len(is_right),
        share=_share(is_answered, objects) if least else Share(1.0, 1.0, 1.0),
        accuracy=_share(is_right, objects[is_answered]) if len(is_right) else None,
        balanced_accuracy=None if unanswered else _share(is_right, objects[is_answered], classes),
        unanswered_classes=unanswered,
    )


def write_csv(path: Path, rows: Rows) -> None:
    sections: dict[str, Sequence[NamedTuple]] = {
        "threshold": rows.thresholds,
        "confusion": rows.confusions,
        "mistake": rows.mistakes,
        "repair": rows.repairs,
    }
    cells = (_cells(row) | {"section": name} for name, each in sections.items() for row in each)
    files.write_csv(path, _COLUMNS, ([row.get(name) for name in _COLUMNS] for row in cells))


def _cells(row: NamedTuple) -> Record:
    cells = row._asdict()
    for name, cell in row._asdict().items():
        if isinstance(cell, Share):
            cells |= {name: cell.value, f"{name}_low": cell.low, f"{name}_high": cell.high}
    return {name: round(v, 6) if isinstance(v, float) else v for name, v in cells.items()}


def _share(is_hit: np.ndarray, objects: np.ndarray, classes: np.ndarray | None = None) -> Share:
    weights = None if classes is None else 1 / np.bincount(classes)[classes]
    low, high = intervals.of_accuracy(is_hit, objects, classes)
    return Share(float(np.average(is_hit, weights=weights)), low, high)


def _thresholds(predictions: Record) -> list[Threshold]:
    labels = predictions["labels"]
    probabilities = predictions["probabilities"]
    objects = predictions.get("objects", np.arange(len(labels)))
    useful = (each for each in THRESHOLDS if not 0 < each <= 1 / probabilities.shape[1])
    return [at_threshold(least, labels, probabilities, objects) for least in useful]


def _mistakes(run: RunFolder, predictions: Record, class_names: Sequence[str]) -> Iterator[Dispute]:
    labels = predictions["labels"]
    probabilities = predictions["probabilities"]
    split = _arrays(run, splits.FILE)
    kept = _arrays(run, mistakes.FILE)
    thumbnails = dict(zip(kept["rows"], _thumbnails(kept), strict=False)) if kept else {}
    for row in mistakes.surest_first(labels, probabilities):
        yield Dispute(
            file=str(split["test_files"][row]) if "test_files" in split else None,
            id=int(split["test_ids"][row]) if split else None,
            label=class_names[labels[row]],
            predicted=class_names[probabilities[row].argmax()],
            confidence=float(probabilities[row].max()),
            thumbnail=thumbnails.get(row),
        )


def _repairs(repaired: Record, class_names: Sequence[str]) -> Iterator[Dispute]:
    def name_of(label: int) -> str:
        return class_names[label] if class_names else str(label)

    thumbnails = dict(enumerate(_thumbnails(repaired)))
    for row, number in enumerate(repaired["ids"]):
        yield Dispute(
            file=str(repaired["files"][row]) if "files" in repaired else None,
            id=int(number),
            label=name_of(repaired["labels"][row]),
            predicted=name_of(repaired["suggested"][row]),
            confidence=float(repaired["confidence"][row]),
            thumbnail=thumbnails.get(row),
        )


def _thumbnails(arrays: Record) -> list[str]:
    return arrays["thumbnails"].astype(str).tolist()


def _arrays(run: RunFolder, name: str) -> Record:
    return records.read_arrays(run / name) if (run / name).exists() else {}
