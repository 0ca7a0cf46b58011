"""Read scores from a user's CSV or .npy file, or from our own .npz."""

import csv
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from deepclo_tf.errors import InputError

FORMAT_VERSION = 1
SUFFIXES = (".csv", ".tsv", ".txt", ".npy", ".npz")
MAX_CSV_BYTES = 2**28

_SAVED = ("values", "name", "is_loss", "fingerprint", "steps", "examples", "seconds")
_UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile)
_NUMBER = r"[-+]?(\d+{0}?\d*|{0}\d+)([eE][-+]?\d+)?|[-+]?inf"
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_LAYOUT = "Give a header row with a column named score, and optionally one named id."

Cell = tuple[int, str]


def read_saved(path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            version = int(archive["format_version"])
            saved = {key: archive[key] for key in _SAVED} if version <= FORMAT_VERSION else {}
    except (*_UNREADABLE, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a file from Scores.save: {error}") from error
    if not saved:
        raise InputError(f"{path} has format version {version}. Upgrade deepclo_tf to read it.")
    return {key: value if key == "values" else value.item() for key, value in saved.items()}


def read_values(path: Path, count: int) -> np.ndarray:
    """Return the `count` scores in a CSV or .npy file, by id."""
    try:
        if path.suffix.lower() == ".npy":
            values = np.load(path, allow_pickle=False)
        elif path.stat().st_size > MAX_CSV_BYTES:
            raise InputError(f"it is larger than {MAX_CSV_BYTES >> 20} MiB. Save it as .npy.")
        else:
            values = _from_table(path.read_text(encoding="utf-8-sig").splitlines())
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (*_UNREADABLE, csv.Error) as error:
        raise InputError(f"Cannot read scores from {path}: {error}") from error
    if np.shape(values) not in ((count,), (count, 1)):
        raise InputError(
            f"{path} holds scores of shape {np.shape(values)}, but there are {count} training "
            "examples. Give one score for each."
        )
    return values


def _from_table(lines: list[str]) -> np.ndarray:
    start, delimiter, header = _header(lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = [(start + reader.line_num, row) for row in reader if "".join(row).strip(", \t")]
    for line, row in rows:
        if "".join(row[len(header) :]).strip():
            raise InputError(f"line {line} has more cells than there are columns. {_LAYOUT}")

    def column(name: str) -> np.ndarray:
        if header.count(name) > 1:
            raise InputError(f"two columns are named {name}. Rename one.")
        index = header.index(name)
        cells = [(line, "".join(row[index : index + 1]).strip()) for line, row in rows]
        return _numbers(name, cells)

    scores = column("score")
    if "id" not in header:
        return scores
    ids = column("id")
    if len(missing := np.setdiff1d(np.arange(len(ids)), ids)):
        raise InputError(
            f"id {missing[0]} is missing. Ids are row numbers from 0, each given once."
        )
    return scores[np.argsort(ids)]


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the first line of data, the delimiter and the column names."""
    for number, line in enumerate(lines[:50]):
        # A lone column is read with ';', so that a decimal comma in it stays in its cell.
        for delimiter in ";\t,":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lstrip("# ").lower().replace("scores", "score") for cell in cells]
            if "score" in names:
                return number + 1, delimiter, names
    if any("," in line or ";" in line for line in lines):
        raise InputError(f"it is not clear which values are the scores. {_LAYOUT}")
    return 0, ";", ["score"]


def _numbers(name: str, cells: list[Cell]) -> np.ndarray:
    with_comma = [(line, text) for line, text in cells if "," in text]
    if with_comma and all(_THOUSANDS.fullmatch(text) for _, text in with_comma):
        line, text = with_comma[0]
        raise InputError(
            f"on line {line}, the comma in {text!r} may mark decimals or thousands. Write numbers "
            "with a decimal point and no grouping."
        )
    number = re.compile(_NUMBER.format("," if with_comma else r"\."), re.IGNORECASE)
    texts = [text.replace("−", "-") for _, text in cells]
    for (line, _), text in zip(cells, texts, strict=True):
        if not number.fullmatch(text):
            raise InputError(
                f"on line {line}, the {name} {text!r} is not a plain number like the others. "
                f"{_LAYOUT if line == 1 else 'Write one such as 0.25.'}"
            )
    return np.array([float(text.replace(",", ".")) for text in texts])
