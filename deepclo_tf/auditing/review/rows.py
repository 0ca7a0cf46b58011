"""Join what an audit found to the user's examples, and lay both out as tables.

In an audit's `labels.csv`, `id` is the image's row in its source, unless a folder's table had an
`id` of its own. `split` is `train` throughout if you gave none, and `test` for a validation folder
that stands in for the test split.

`audit.csv` has a row for every image that is not left out, with those columns as they were before
the audit, and these:

- `suggested` is the class that the audit would give the image, and `confidence` the chance that it
  is right. `predicted` is the likeliest class from the image alone.
- `p_wrong` is the chance that the label is wrong, and `flagged` is 1 if that is above a half.
- `judged` is 0 if the audit could not judge the label. Its `p_wrong` of 0 then means nothing.
- `duplicate_set` is a number that near-duplicates share, and `outlier` is 1 for an outlier.

If a column of yours has one of these names, it gets a number, as in `flagged (2)`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from deepclo_tf import files, tables, text
from deepclo_tf.auditing.splits import DataAudit, named_splits
from deepclo_tf.datasets import Data, Split, pixels
from deepclo_tf.datasets.data import REPAIRED, REVIEWED, SPLITS
from deepclo_tf.errors import InputError

if TYPE_CHECKING:
    from deepclo_tf.auditing.result import Audit

DOWNLOAD = "reviewed-labels.csv"
_SHARED = ("id", "split", "file", "label", "label_status", "original_label")
_ABSOLUTE = re.compile(r"~?[/\\]|\w+:[/\\]")
_NEGATIVE_NUMBER = re.compile(r"-\d*\.?\d+([eE][-+]?\d+)?")

Columns = dict[str, Sequence[Any]]


class Rows:
    """The audited examples, in the order of the source. Every array has a row for each.

    Attributes:
        splits: the split that the user gave each example. One that was drawn for them is "train".
        places: where each row of `result` stands here.
        leaked: whether it lies outside a given test split, and has a near-duplicate inside.
        by_unusualness: the rows, from the one that is least like its class.
    """

    def __init__(self, data: Data, result: DataAudit) -> None:
        self.result, self.table, self.class_names = result, data.table, list(data.class_names)
        self._parts = named_splits(data)
        parts = list(self._parts.values())
        if not np.array_equal(np.concatenate([p.labels for p in parts]), result.column("labels")):
            raise InputError("This audit was made from other data, or from other labels.")
        given = ["validation"] * data.has_own_validation + ["test"] * data.has_own_test
        splits = np.where(np.isin(result.splits, given), result.splits, "train")
        ids = np.concatenate([part.ids for part in parts])
        self._order = np.lexsort((ids, np.array([SPLITS.index(name) for name in splits])))
        self.places = np.argsort(self._order)

        def joined(column: Callable[[Split], np.ndarray]) -> np.ndarray:
            return np.concatenate([column(part) for part in parts])[self._order]

        def optional(name: str, default: Any) -> np.ndarray:
            return joined(lambda part: _or_default(part, name, default))

        self.splits, self.ids = splits[self._order], ids[self._order]
        self._rows_in_part = joined(lambda part: np.arange(len(part)))
        self.files = joined(_file_names)
        self.digests = joined(_digests)
        self.status, self._table_rows = optional("status", ""), optional("table_rows", -1)
        self.original_labels = optional("original_labels", -1)
        self.reviewed, self.repaired = self.status == REVIEWED, self.status == REPAIRED

        self.labels, self.suggested = self._found("labels"), self._found("suggested")
        self.p_wrong, self.flagged = self._found("p_wrong"), self._found("flagged")
        self.confidence, self.alternative = self._found("confidence"), self._found("alternative")
        self.protected, sets = result.protected[self._order], self._found("groups")
        self.leaked = ~self.protected & np.isin(sets, sets[self.protected])
        self.by_unusualness = np.argsort(-self._found("unusualness"), kind="stable")
        self.repairable = np.isin(self._order, np.flatnonzero(repairable(result.training)))

    def __len__(self) -> int:
        return len(self.labels)

    def image(self, row: int) -> np.ndarray:
        part = self._parts[self.result.splits[self._order[row]]]
        return part.images[self._rows_in_part[row : row + 1]][0]

    def name(self, row: int) -> str:
        """Return the file or the row number, and the split unless that goes without saying."""
        name, split = self.files[row] or f"row {self.ids[row]}", self.splits[row]
        return name if split == "train" or name.startswith(f"{split}/") else f"{split} · {name}"

    def named(self, classes: np.ndarray) -> np.ndarray:
        return np.array([*map(tables.escaped, self.class_names), ""], object)[classes]

    def audit_table(self) -> Columns:
        """Return the findings for every example, and the user's own columns."""
        found = {name: cells[self._order].tolist() for name, cells in self.result.table().items()}
        for name in ("label", "suggested", "predicted"):
            found[name] = [tables.escaped(cell) for cell in found[name]]
        for name in ("p_wrong", "confidence"):
            found[name] = [round(cell, 6) for cell in found[name]]
        for name in ("flagged", "judged", "outlier"):
            found[name] = [int(cell) for cell in found[name]]
        found["duplicate_set"] = [number or "" for number in found["duplicate_set"]]
        given = self._as_given()
        del given["label"], found["reviewed"]  # `label_status` tells that.
        columns = {name: given.pop(name).tolist() for name in ("id", "split", "file")} | found
        for name, cells in given.items():
            columns[text.numbered(name, columns)] = cells.tolist()
        return columns

    def label_table(self, *, with_repairs: bool) -> Columns:
        """Return a table for --labels, which also holds the user's rows that were not audited."""
        columns = self._as_given()
        if with_repairs:
            columns["label"][self.repairable] = self.named(self.suggested[self.repairable])
            columns["label_status"][self.repairable] = REPAIRED
        unused = self.table.unused if self.table else np.empty(0, int)
        return {
            name: [*cells.tolist(), *self._users_cells(name, unused)]
            for name, cells in columns.items()
        }

    def divided(self) -> tuple[Columns, Columns]:
        """Return the table without repairs in two parts: what a page may hold, and the rest."""
        whole = self.label_table(with_repairs=False)
        shared = {name: whole[name] for name in _SHARED}
        withheld = {name: cells for name, cells in whole.items() if name not in shared}
        for name, ours in (("id", self.ids), ("file", self.files)):
            cells = list(map(str, whole[name]))
            is_users = cells[: len(self)] != list(map(str, ours))
            # A row that was not audited is named as in the user's table, maybe by a whole path.
            shared[name] = ["" if is_users or _ABSOLUTE.match(cell) else cell for cell in cells]
            if shared[name] != cells:
                withheld[name] = cells
        return shared, withheld

    def _as_given(self) -> dict[str, np.ndarray]:
        """Return the columns of a table that changes nothing."""
        labels, users = self.named(self.labels), self.table.columns if self.table else {}
        is_original = (self.status == "") | ("original_label" not in users)
        earlier = self._users_cells("original_label", self._table_rows)
        columns = {"id": self.ids, "split": self.splits, "file": self.files, "label": labels}
        columns["label_status"] = self.status.astype(object)
        columns["original_label"] = np.where(is_original, labels, earlier)
        for name in ["group"] * ("group" in users) + (self.table.others if self.table else []):
            columns[name] = self._users_cells(name, self._table_rows)
        return columns

    def _users_cells(self, name: str, table_rows: np.ndarray) -> np.ndarray:
        """Return a column of the user's table, with empty cells for the row -1."""
        if self.table is None or name not in self.table.columns:
            return np.full(len(table_rows), "", object)
        return np.append(self.table.columns[name], "")[table_rows]

    def _found(self, name: str) -> np.ndarray:
        return self.result.column(name)[self._order]


def repairable(audit: Audit) -> np.ndarray:
    """Return whether labels.csv takes each suggestion: a flag, or a likely class for no label."""
    return audit.flagged | (audit.unlabelled & (audit.confidence > audit.cutoff))


def as_cells(columns: Columns) -> Iterator[list[str]]:
    """Yield the header, and then each row."""
    yield list(map(as_cell, columns))
    for row in zip(*columns.values(), strict=True):
        yield list(map(as_cell, row))


def as_cell(value: object) -> str:
    """Return text that no spreadsheet runs. A number stays a number.

    >>> as_cell("=1+1"), as_cell("-73.9")
    ("'=1+1", '-73.9')
    """
    cell = str(value)
    return cell if _NEGATIVE_NUMBER.fullmatch(cell) else files.inert(cell)


def _or_default(split: Split, name: str, default: Any) -> np.ndarray:
    column = getattr(split, name)
    return np.full(len(split), default) if column is None else column


def _file_names(split: Split) -> np.ndarray:
    names = [tables.escaped(split.files[number]) if split.files else "" for number in split.ids]
    return np.array(names, object)


def _digests(split: Split) -> np.ndarray:
    return pixels.digests(split.images) if split.digests is None else split.digests
