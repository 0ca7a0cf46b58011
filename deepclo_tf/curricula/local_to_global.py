"""Local to Global Learning: add classes gradually (Cheng et al., 2019)."""

import bisect
import itertools
from collections.abc import Sequence

import numpy as np

from deepclo_tf.curricula.shuffle import Pool
from deepclo_tf.engine.curriculum import Draw, Lesson, Request, Setting, State, random_stream
from deepclo_tf.errors import InputError, one_of, whole_number

STRATEGIES = ("random", "similar", "dissimilar")
SCHEDULES = ("budget", "equal_epochs")


class LocalToGlobal(Pool):
    """Train on one group of classes, then on two, and so on, with a softmax over those alone.

    EarlyStopping in the same `fit` is held back until the last stage.

    Args:
        strategy: the first group is random. Later ones take the unused classes on which the
            model's predictions have the lowest mean entropy ("similar"), the highest
            ("dissimilar"), or any ("random").
        stages: the number of groups. By default 5, or fewer with under ten classes.
        groups: the classes of each stage, instead of a strategy.
        schedule: stages are as long as their share of the classes. "budget" fits them into the
            course's steps; "equal_epochs" gives each stage all of the baseline's epochs.
        restart: start the optimizer and its learning-rate schedule afresh at each stage.

    >>> LocalToGlobal(stages=5, schedule="equal_epochs").stage_steps(1000, classes=10)
    (200, 400, 600, 800, 1000)
    """

    _needs = frozenset({"model", "mask"})

    def __init__(
        self,
        strategy: str = "random",
        *,
        stages: int | None = None,
        groups: Sequence[Sequence[int]] | None = None,
        schedule: str = "budget",
        restart: bool = True,
    ) -> None:
        self._strategy = one_of("LGL strategy", strategy, STRATEGIES)
        self._schedule = one_of("LGL schedule", schedule, SCHEDULES)
        self._stages = None if stages is None else whole_number("stages", stages, least=2)
        self._restart = restart
        if groups is not None and (self._strategy != "random" or stages not in (None, len(groups))):
            raise InputError(
                "Explicit groups settle the strategy and the stages. Give groups alone."
            )
        self._given = [
            [whole_number("A class in groups", label, least=0) for label in np.ravel(group)]
            for group in (() if groups is None else groups)
        ]
        self.name = f"lgl:{'groups' if self._given else self._strategy}"

    def stage_steps(self, steps: int, *, classes: int) -> tuple[int, ...]:
        """Return each stage's length, given the baseline's `steps`.

        Their sum is the cost: with "equal_epochs" and m stages, steps·(m + 1)/2 (Proposition 1).
        """
        shares = np.cumsum(self._group_sizes(classes)) / classes
        total = steps if self._schedule == "budget" else steps * shares.sum()
        ends = np.rint(total * shares.cumsum() / shares.sum()).astype(int)
        lengths = np.diff(ends, prepend=0)
        if not lengths.all():
            raise InputError(f"{steps} steps are too few for {len(lengths)} stages. Train longer.")
        return tuple(lengths.tolist())

    def _group_sizes(self, classes: int) -> list[int]:
        if classes < 3:
            raise InputError(
                "LGL needs three classes or more: its first stage takes two, which in a binary "
                "task is all of them. Try pacing or selection."
            )
        if self._given:
            sizes = [len(group) for group in self._given]
            if sorted(itertools.chain(*self._given)) != list(range(classes)) or not all(sizes):
                raise InputError(
                    f"groups must hold each class from 0 to {classes - 1} once, with no empty "
                    f"group; received {self._given}."
                )
        else:
            stages = self._stages or max(2, min(5, classes // 2))
            sizes = [
                len(group) for group in np.array_split(np.arange(classes), min(stages, classes))
            ]
        if sizes[0] < 2:
            raise InputError(
                f"The first stage needs two classes, so {classes} classes allow at most "
                f"{classes - 1} stages, the first group being the largest. Use fewer stages."
            )
        return sizes

    def _begin(self, setting: Setting) -> None:
        super()._begin(setting)
        self._classes = setting.learner.classes
        self._ends = list(
            itertools.accumulate(self.stage_steps(setting.steps, classes=self._classes))
        )
        self._sizes = self._group_sizes(self._classes)
        by_class = np.argsort(setting.examples.classes, kind="stable")
        self._members = np.split(by_class, self._class_sizes(self._classes).cumsum()[:-1])
        lots = random_stream(setting.seed, "classes").permutation(self._classes)
        drawn = [group.tolist() for group in np.split(lots, np.cumsum(self._sizes)[:-1])]
        self._adopt(self._given or (drawn if self._strategy == "random" else drawn[:1]))

    def _adopt(self, groups: list[list[int]]) -> None:
        self._groups = groups
        self._order = np.concatenate([self._members[c] for c in itertools.chain(*groups)])
        self._pools = np.cumsum([sum(len(self._members[c]) for c in group) for group in groups])
        so_far = itertools.accumulate(groups)
        self._masks = [np.isin(np.arange(self._classes), active) for active in so_far]

    def _lesson(self, request: Request, draw: Draw) -> Lesson:
        stage = min(bisect.bisect_right(self._ends, request.step), len(self._ends) - 1)
        while len(self._groups) <= stage and request.can_ask_model:
            self._adopt([*self._groups, self._next_group()])
        stage = min(stage, len(self._groups) - 1)
        ids = self._order[self._deck.deal(request.count, int(self._pools[stage]))]
        return Lesson(ids, active=self._masks[stage])

    def _next_group(self) -> list[int]:
        active, size = self._masks[-1], self._sizes[len(self._groups)]
        unused = np.flatnonzero(~active)
        if len(unused) == size:
            return unused.tolist()
        doubt = [self._setting.learner.entropies(self._members[c], active).mean() for c in unused]
        sign = 1 if self._strategy == "similar" else -1
        return unused[np.argsort(sign * np.array(doubt), kind="stable")[:size]].tolist()

    def _get_state(self) -> State:
        return {**super()._get_state(), "groups": [list(group) for group in self._groups]}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._adopt(state["groups"])
