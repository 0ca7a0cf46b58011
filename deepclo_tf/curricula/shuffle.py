"""Random reshuffling, of all examples or of a pool that grows."""

from typing import Any

import numpy as np

from deepclo_tf.engine.curriculum import (
    ROLES,
    Combination,
    Curriculum,
    Draw,
    Lesson,
    Request,
    Setting,
    State,
    random_stream,
)
from deepclo_tf.errors import InputError


class Deck:
    """Deals the numbers below a growing `pool`, each at most once in a pass.

    A pass shuffles up to four times the pool and skips what lies outside it. So new examples are
    dealt as soon as the pool takes them in, at a cost per example that does not grow with `size`.
    """

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self.set_state({"passes": 0, "span": 0, "cursor": 0})

    def deal(self, count: int, pool: int) -> np.ndarray:
        hands = []
        while count:
            if self._cursor == len(self._cards) or pool > len(self._cards):
                span = min(4 * pool, self._size)
                self.set_state({"passes": self._passes + 1, "span": span, "cursor": 0})
            cards = self._cards[self._cursor : self._cursor + count * len(self._cards) // pool]
            wanted = np.flatnonzero(cards < pool)[:count]
            self._cursor += int(wanted[-1]) + 1 if len(wanted) == count else len(cards)
            hands.append(cards[wanted])
            count -= len(wanted)
        return np.concatenate(hands)

    def get_state(self) -> State:
        return {"passes": self._passes, "span": len(self._cards), "cursor": self._cursor}

    def set_state(self, state: State) -> None:
        self._passes, self._cursor = state["passes"], state["cursor"]
        self._cards = random_stream(self._seed, "deck", self._passes).permutation(state["span"])


class Pool(Curriculum):
    """A curriculum that reshuffles the first so many examples of some order."""

    def _begin(self, setting: Setting) -> None:
        super()._begin(setting)
        self._deck = Deck(len(setting.examples), setting.seed)

    def _get_state(self) -> State:
        return {"deck": self._deck.get_state()}

    def _set_state(self, state: State) -> None:
        self._deck.set_state(state["deck"])

    def _class_sizes(self, classes: int = 0) -> np.ndarray:
        sizes = np.bincount(self._setting.examples.classes, minlength=classes)
        if not sizes.all():
            raise InputError(
                f"{self.name} works class by class, but class {int(sizes.argmin())} has no "
                f"examples. Number the classes 0 to {np.count_nonzero(sizes) - 1}, one per output."
            )
        return sizes


class Shuffle(Pool):
    """Ordinary training: every example once per pass, in a new order each time."""

    name = "shuffle"

    def __init__(self, ids: np.ndarray | None = None) -> None:
        self._ids = ids

    def _lesson(self, request: Request, draw: Draw) -> Lesson:
        if self._ids is None:
            return Lesson(self._deck.deal(request.count, len(self._setting.examples)))
        return Lesson(self._ids[self._deck.deal(request.count, len(self._ids))])


def completed(curriculum: Any) -> Combination:
    """Return a copy of the curriculum that draws from all examples unless it has its own pool."""
    if not isinstance(curriculum, Curriculum):
        raise InputError(
            f"Expected Auto, Pacing, LocalToGlobal, Selection, Resolution or a sum; received "
            f"{curriculum!r}. A Syllabus goes on the dataset: course.dataset().apply(syllabus)."
        )
    parts = curriculum._parts()
    return Combination(
        parts if any(part._role == ROLES[0] for part in parts) else [Shuffle(), *parts]
    )
