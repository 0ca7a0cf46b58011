"""Coarse to fine: learn groups of confusable classes first, then the classes."""

import math

import numpy as np
import tensorflow as tf

from deepclo_tf.curricula.registry import register
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.holdout import Holdout
from deepclo_tf.engine.task.predictions import MOST_TABLE_CLASSES, through_table
from deepclo_tf.engine.view import View
from deepclo_tf.errors import number_in, whole_number

_PARTS = 12  # Shared evenly by 1, 2, 3, 4 or 6 levels.
_HELD_OUT_ONE_IN = 5
_SAMPLE_OF_A_STREAM = 5000
# The weight of the predicted probabilities, which decide only between equal counts of mistakes.
_TIE_BREAK = 1e-6
_MOST_REDRAWS = 20


@register("coarse_to_fine")
class CoarseToFine(Curriculum):
    """Train with −log P(the label's group), down a hierarchy that ends at single classes.

    The hierarchy joins the classes that the model mistakes for each other on held-out examples
    (Stretcu et al., 2020). To find them, a trial trains without a fifth of each class, and is then
    undone and charged as discarded. All examples are trained on afterwards. A stream cannot
    hold examples out, so there the mistakes are counted on a sample of a new pass.
    `course.explanation` lists the levels.

    Source: *Coarse-to-Fine Curriculum Learning*, read against otiliastr/coarse-to-fine-curriculum.
    They train each level as a task of its own, on top of the final budget. We keep one classifier,
    add up its probabilities within each group, and stay within the budget.

    Args:
        until: the share of training that the coarse levels divide among them.
        trial: the length of the trial, as a share of training. The authors train a whole model.
    """

    lag = math.inf
    needs_ids = False

    def __init__(self, *, until: float = 0.3, trial: float = 0.1) -> None:
        self._until = number_in("until", until, "(0, 1)")
        self._trial = number_in("trial", trial, "(0, 1]")

    def start(self, view: View) -> None:
        what = f"For {self.name}, the number of classes"
        self._classes = whole_number(what, view.num_classes, most=MOST_TABLE_CLASSES)
        self.complete_from = round(self._until * view.steps)
        self.reviews = {math.ceil(self.complete_from * n / _PARTS) for n in range(_PARTS + 1)}
        self._table = view.variable(np.eye(self._classes, dtype=np.float32))
        self._held_out: np.ndarray | None = None
        self.unused = ("sample",) if view.is_stream else ()
        self.set_state({"levels": [], "level": 0, "explanation": []})

    def sample(self, view: View) -> np.ndarray:
        """Skip the held-out examples here, so that another curriculum may decide the pool."""
        ids = view.draw(view.batch_size)
        if self._held_out is not None:
            for _ in range(_MOST_REDRAWS):
                both = np.concatenate([ids, view.draw(view.batch_size)])
                ids = both[np.argsort(np.isin(both, self._held_out), kind="stable")[: len(ids)]]
                if not np.isin(ids, self._held_out).any():
                    break
        return ids

    def adjust(self, log_probabilities: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        return through_table(self._table, log_probabilities)

    def review(self, view: View) -> None:
        levels, said = self._levels, self.explanation
        if view.step == 0:
            confusion = self._confusion(view)
            levels = hierarchy(confusion) if confusion.any() else []
            names = view.examples.class_names or ()
            said = [_described(each, names) for each in levels] or ["No classes group together."]
        level = view.step * len(levels) // self.complete_from if self.complete_from else len(levels)
        self.set_state({"levels": levels, "level": level, "explanation": said})

    def _confusion(self, view: View) -> np.ndarray:
        """Return the share of each class's held-out examples that a trial puts in each class."""
        confusion = np.zeros((self._classes, self._classes))
        held_out = None if view.is_stream else Holdout(view, one_in=_HELD_OUT_ONE_IN).ids
        if held_out is not None and not len(held_out):
            return confusion
        self._held_out = held_out
        try:
            with view.trial(math.ceil(self._trial * view.steps)):
                for ids in view.survey(_SAMPLE_OF_A_STREAM) if held_out is None else [held_out]:
                    shares, labels = np.exp(view.log_probabilities(ids)), view.examples.classes[ids]
                    np.add.at(confusion, (labels, shares.argmax(axis=1)), 1)
                    np.add.at(confusion, labels, _TIE_BREAK * shares)
        finally:
            self._held_out = None
        return confusion / confusion.sum(axis=1, keepdims=True).clip(min=1)

    def get_state(self) -> State:
        return {"levels": self._levels, "level": self._level, "explanation": self.explanation}

    def set_state(self, state: State) -> None:
        self._levels, self._level = state["levels"], state["level"]
        self.explanation = state["explanation"]
        groups = [*self._levels, np.arange(self._classes)][min(self._level, len(self._levels))]
        together = (groups[:, None] == groups).astype(np.float32)
        self._table.assign(together / together.sum(axis=1, keepdims=True))


def hierarchy(confusion: np.ndarray) -> list[np.ndarray]:
    """Return each class's group at each level, coarsest first, by affinity clustering.

    In each round, every group joins the one that holds the class most confused with one of its own.

    >>> hierarchy(np.array([[9, 3, 1, 0], [3, 9, 0, 0], [1, 0, 9, 2], [0, 0, 2, 9]]))
    [array([0, 0, 1, 1])]
    """
    similarity, groups, levels = confusion + confusion.T, np.arange(len(confusion)), []
    while groups.max():
        across, merged = np.where(groups[:, None] == groups, -np.inf, similarity), groups.copy()
        for group in range(groups.max() + 1):
            members = np.flatnonzero(groups == group)
            nearest = across[members].max(axis=0).argmax()
            merged[merged == merged[nearest]] = merged[members[0]]
        groups = np.unique(merged, return_inverse=True)[1]
        levels.append(groups)
    return levels[-2::-1]


def _described(groups: np.ndarray, names: tuple[str, ...]) -> str:
    members = (np.flatnonzero(groups == group) for group in range(groups.max() + 1))
    spelt = (", ".join(names[i] if i < len(names) else str(i) for i in each) for each in members)
    return f"{groups.max() + 1} groups: {' | '.join(spelt)}."
