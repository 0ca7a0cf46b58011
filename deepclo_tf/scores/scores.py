"""How hard each example is."""

from __future__ import annotations

import copy
import dataclasses
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np

from deepclo_tf import files, measures
from deepclo_tf.costs import Cost
from deepclo_tf.engine.curriculum import random_stream
from deepclo_tf.engine.examples import Examples
from deepclo_tf.engine.learner import Learner
from deepclo_tf.errors import InputError, one_of, whole_number
from deepclo_tf.scores.files import FORMAT_VERSION, SUFFIXES, read_saved, read_values


class Scores:
    """One score per example, low meaning easy.

    Args:
        source: a standalone measure, by name or as a function; a trained model, for its
            cross-entropy on each example; "random"; your own numbers, as an array, an `.npy` or a
            `.csv` file; or an `.npz` file from `save`, which is refused for any other data.
        seed: for "random".

    Attributes:
        values: float64, by id.
        cost: what computing them took.

    >>> images = np.array([[0, 0, 0, 0], [0, 0, 9, 9]], "uint8").reshape(2, 2, 2, 1)
    >>> Scores(Examples(images, [0, 1]), "entropy").values.tolist()
    [0.0, 1.0]
    """

    def __init__(self, examples: Examples, source: Any, *, seed: int = 0) -> None:
        self._examples = examples
        self.name, self.cost = source_name(source), Cost()
        self._is_loss = isinstance(source, keras.Model)
        self._is_reused = False
        if isinstance(source, Scores):
            same = source._examples is examples
            self._reuse(source._saved(with_fingerprint=not same), "These scores")
        elif _is_file(source) and Path(source).suffix.lower() == ".npz":
            self._reuse(read_saved(Path(source)), f"The scores in {source}")
        else:
            self.values = _checked(self._compute(source, seed), len(examples))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.npz` file that remembers its data and its cost."""
        if Path(path).suffix != ".npz":
            raise InputError(f"Scores are saved as .npz; received {path}.")
        with files.open_replacing(Path(path), "wb") as file:
            np.savez(file, **self._saved())

    def suspects(self, count: int = 100) -> np.ndarray:
        """Return the ids with the highest scores: by a teacher, the likeliest mislabelled."""
        return np.argsort(-self.values, kind="stable")[: whole_number("count", count)]

    def export_suspects(self, path: str | os.PathLike[str], count: int = 100) -> None:
        """Write `suspects` as a CSV file of id, label and score."""
        rows = ((i, self._examples.classes[i], self.values[i]) for i in self.suspects(count))
        files.write_csv(Path(path), ("id", "label", "score"), rows)

    @classmethod
    def _from_teacher(cls, examples: Examples, losses: np.ndarray, name: str, cost: Cost) -> Scores:
        scores = cls(examples, losses)
        scores.name, scores.cost, scores._is_loss = name, cost, True
        return scores

    def _for_rows(self, examples: Examples, rows: np.ndarray) -> Scores:
        scores = copy.copy(self)
        scores._examples, scores.values = examples, self.values[rows]
        return scores

    def _compute(self, source: Any, seed: int) -> Any:
        examples, ids = self._examples, np.arange(len(self._examples))
        if isinstance(source, keras.Model):
            return Learner(source, examples, self.cost).cross_entropies(ids)
        if _is_file(source):
            return read_values(Path(source), len(examples))
        if self.name == "teacher":
            raise InputError(
                "A teacher is trained by a Course: read course.scores. Or pass a model."
            )
        if not (isinstance(source, str) or callable(source)):
            return source
        if self.name == "random":
            return random_stream(seed, "scores").random(len(ids))
        measure = measures.get(source, value_range=examples.value_range)
        if measure.is_distance:
            raise InputError(
                f"{measure.name} compares two images, so it cannot score one. Use entropy, "
                "a teacher or your own standalone measure."
            )
        with self.cost.timed():
            return np.concatenate(
                [measure(examples.images(part)) for part in examples._chunks(ids)]
            )

    def _saved(self, *, with_fingerprint: bool = True) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "values": self.values,
            "name": self.name,
            "is_loss": self._is_loss,
            "fingerprint": self._examples._fingerprint if with_fingerprint else None,
            **dataclasses.asdict(self.cost),
        }

    def _reuse(self, saved: dict[str, Any], what: str) -> None:
        if saved["fingerprint"] and saved["fingerprint"] != self._examples._fingerprint:
            raise InputError(
                f"{what} were computed on other images or labels, or in another order. "
                "Compute them again for this data."
            )
        self.values = _checked(saved["values"], len(self._examples))
        self.name, self._is_loss, self._is_reused = saved["name"], saved["is_loss"], True
        self.cost = Cost(saved["steps"], saved["examples"], saved["seconds"])


def source_name(source: Any) -> str:
    if _is_file(source):
        return Path(source).name
    if isinstance(source, str):
        return one_of("score", source, ["teacher", "random", *measures.names()])
    if isinstance(source, keras.Model) or hasattr(source, "folds"):
        return "teacher"
    return getattr(source, "__name__", None) or str(getattr(source, "name", None) or "own")


def _is_file(source: Any) -> bool:
    return isinstance(source, os.PathLike) or (
        isinstance(source, str) and source.lower().endswith(SUFFIXES)
    )


def _checked(values: Any, count: int) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "buif" or values.shape not in ((count,), (count, 1)):
        raise InputError(
            f"Expected {count} scores, one number per example; received {values.dtype} of shape "
            f"{values.shape}."
        )
    values = values.astype(np.float64).ravel()
    if np.isnan(values).any():
        raise InputError(
            f"The score of example {np.isnan(values).argmax()} is NaN. Give it a number."
        )
    return values
