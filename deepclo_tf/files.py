"""Write files whole or not at all, and keep users' text inert inside them."""

import contextlib
import csv
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

SCRATCH = ".writing-"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` only if the block succeeds."""
    scratch = path.with_name(f"{SCRATCH}{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def open_replacing(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    text: dict[str, Any] = (
        {} if "b" in mode else {"encoding": "utf-8", "errors": "replace", "newline": ""}
    )
    with replacing(path) as scratch, scratch.open(mode, **text) as file:
        yield file


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a table in which no text can act as a spreadsheet formula."""
    with open_replacing(path) as file:
        lines = itertools.chain([header], rows)
        csv.writer(file).writerows([inert(cell) for cell in line] for line in lines)


def inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and (
        cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    )
    return f"'{cell}" if is_formula else cell
