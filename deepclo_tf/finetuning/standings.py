"""Rank `finetune`'s candidates by what they got right on the validation objects."""

import dataclasses
from typing import Any

import numpy as np

from deepclo_tf.finetuning.lessons import Material
from deepclo_tf.finetuning.racing import z_score
from deepclo_tf.recipes.assembly import balancing_weights
from deepclo_tf.runs.records import Record

# Leads, in standard errors.
_CLEAR_LEAD = 2
_ROUNDING = 1e-9


@dataclasses.dataclass
class Fit:
    """What training a candidate once took, and how the model then did.

    Attributes:
        costs: the fields of a `Cost`, for each purpose.
        rounds: how many were kept.
        validation, test: the model's class probabilities, or None if it diverged. The test images
            decide nothing.
    """

    seconds: float
    costs: dict[str, Record] = dataclasses.field(default_factory=dict)
    steps: int = 0
    rounds: int = 1
    stopped_early: bool = False
    history: list[Record] = dataclasses.field(default_factory=list)
    explanation: list[str] = dataclasses.field(default_factory=list)
    validation: np.ndarray | None = None
    test: np.ndarray | None = None


@dataclasses.dataclass
class Standings:
    """How the candidates have done so far.

    Attributes:
        is_balanced: whether each class counts alike.
        tried: each one's fit to the training split, by its name.
        replayed: the fits that were validated on the rows of `second_fold`.
    """

    material: Material
    is_balanced: bool
    tried: dict[str, Fit] = dataclasses.field(default_factory=dict)
    replayed: dict[str, Fit] = dataclasses.field(default_factory=dict)
    second_fold: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))

    @property
    def leader(self) -> str | None:
        """The best of those that finished. Of equals it is the first, and so the cheaper."""
        leader = None
        for name in self._finished():
            if leader is None or self._lead(name, over=leader) > _ROUNDING:
                leader = name
        return leader

    def contenders(self) -> list[str]:
        """Return the leader, and those that cannot be told from it."""
        if (leader := self.leader) is None:
            return []
        return [name for name in self._finished() if self._is_close(name, leader)]

    def score(self, name: str) -> float | None:
        if self.tried[name].validation is None:
            return None
        rows, (hits,) = self.hits(name)
        return float(np.average(hits, weights=self._weights(rows)))

    def hits(self, *names: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows on which all these were validated, and which each of them got right."""
        rows = [np.r_[self.material.rows["validation"]]]
        shares: list[Any] = [[self.tried[name].validation for name in names]]
        again = [self.replayed[name].validation for name in names if name in self.replayed]
        if sum(each is not None for each in again) == len(names):
            rows.append(self.second_fold)
            shares.append(again)
        held = np.concatenate(rows)
        predicted = np.concatenate(shares, axis=1).argmax(axis=2)
        return held, (predicted == self.material.whole.labels[held]).astype(float)

    def _finished(self) -> list[str]:
        fits = self.tried.items()
        return [name for name, fit in fits if fit.validation is not None and not fit.stopped_early]

    def _weights(self, rows: np.ndarray) -> np.ndarray:
        labels = self.material.whole.labels[rows]
        return balancing_weights(labels) if self.is_balanced else np.ones(len(rows))

    def _lead(self, name: str, *, over: str) -> float:
        """Return how far a candidate is ahead on the validation objects, in standard errors."""
        rows, (own, other) = self.hits(name, over)
        return z_score(self._weights(rows) * (own - other), self.material.objects(rows))

    def _is_close(self, name: str, other: str) -> bool:
        return abs(self._lead(name, over=other)) < _CLEAR_LEAD
