"""The protocol by which a curriculum meets a `Course`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from deepclo_tf.errors import InputError

if TYPE_CHECKING:
    from deepclo_tf.engine.examples import Examples
    from deepclo_tf.engine.learner import Learner, LossRecord
    from deepclo_tf.scores.scores import Scores

State = dict[str, Any]

# A combination has at most one curriculum in each role. Each draws from the one before it.
ROLES = ("pool of examples", "selection", "resolution")


class Lesson(NamedTuple):
    """One step's work. None means equal weights, all classes, the full size and right labels."""

    ids: np.ndarray
    weights: np.ndarray | None = None
    active: np.ndarray | None = None
    scale: float | None = None
    wrong_share: float | None = None


@dataclass(frozen=True)
class Setting:
    """What a curriculum may know of its course."""

    examples: Examples
    steps: int
    batch_size: int
    seed: int
    learner: Learner
    losses: LossRecord
    score: Callable[[Any], Scores]


@dataclass(frozen=True)
class Request:
    """A call for `count` examples to train on at `step`.

    `can_ask_model` is False when a prefetching pipeline calls from its own thread.
    """

    step: int
    count: int
    can_ask_model: bool


Draw = Callable[[int], Lesson]
# `with detour(steps):` trains that many steps, and undoes them at the end of the block.
Detour = Callable[[int], AbstractContextManager[None]]


class Curriculum:
    """A rule for what to train on at each step. Combine rules of different roles with `+`."""

    name: str
    _role: ClassVar[str] = ROLES[0]
    # Any of "model", "losses", "weights", "mask", "resize" and "reviews". Final after `_begin`.
    _needs: frozenset[str] = frozenset()
    _full_size_from = 0

    def _begin(self, setting: Setting) -> None:
        """Check the setting, compute what is needed, and start at step 0."""
        self._setting = setting

    def _lesson(self, request: Request, draw: Draw) -> Lesson:
        """Return the lesson. `draw(count)` asks the curriculum in the role before."""
        raise NotImplementedError

    def _review(self, step: int, detour: Detour) -> None:
        """Take stock after `step` steps. Only called with the need "reviews"."""

    def _explanation(self) -> list[str]:
        return []

    def _get_state(self) -> State:
        return {}

    def _set_state(self, state: State) -> None:
        pass

    def _parts(self) -> list[Curriculum]:
        return [self]

    def __add__(self, other: Curriculum) -> Curriculum:
        if not isinstance(other, Curriculum):
            return NotImplemented
        return Combination([*self._parts(), *other._parts()])


class Combination(Curriculum):
    """Curricula in different roles, each drawing from the one before it."""

    def __init__(self, parts: list[Curriculum]) -> None:
        self.name = "+".join(part.name for part in parts if part.name != "shuffle") or "shuffle"
        self.parts = sorted(map(copy.copy, parts), key=lambda part: ROLES.index(part._role))
        self._needs = needs_of(parts)
        if "reviews" in self._needs and len(parts) > 1:
            raise InputError("auto chooses for itself, so it does not combine. Use it alone.")
        for first, second in zip(self.parts, self.parts[1:], strict=False):
            if first._role == second._role:
                raise InputError(
                    f"{first.name} and {second.name} both decide the {first._role}, so they do not "
                    "combine. Keep one of them."
                )

    def _begin(self, setting: Setting) -> None:
        for part in self.parts:
            part._begin(setting)
        self._needs = needs_of(self.parts)
        self._full_size_from = max(part._full_size_from for part in self.parts)

    def plan(self, request: Request) -> Lesson:
        return self._from_part(len(self.parts) - 1, request, request.count)

    def _from_part(self, index: int, request: Request, count: int) -> Lesson:
        draw = functools.partial(self._from_part, index - 1, request)
        return self.parts[index]._lesson(Request(request.step, count, request.can_ask_model), draw)

    def _get_state(self) -> State:
        return {"parts": [part._get_state() for part in self.parts]}

    def _set_state(self, state: State) -> None:
        for part, saved in zip(self.parts, state["parts"], strict=True):
            part._set_state(saved)

    def _parts(self) -> list[Curriculum]:
        return self.parts


def needs_of(curricula: Iterable[Curriculum]) -> frozenset[str]:
    return frozenset().union(*(each._needs for each in curricula))


def random_stream(seed: int, purpose: str, *position: int) -> np.random.Generator:
    """Return random numbers that depend on nothing but the arguments."""
    return np.random.default_rng([seed, *purpose.encode(), *position])
