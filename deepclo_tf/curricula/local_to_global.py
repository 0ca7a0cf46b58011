"""Local to Global Learning: add classes gradually (Cheng et al., 2019)."""

import bisect
import itertools
import math
from collections.abc import Sequence

import numpy as np

from deepclo_tf.curricula.registry import register
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.task import predictions
from deepclo_tf.engine.view import View
from deepclo_tf.errors import InputError, one_of, whole_number

STRATEGIES = ("random", "similar", "dissimilar")
SCHEDULES = ("budget", "equal_epochs")


@register("lgl", variants="random, similar, dissimilar", checks=("lgl:similar",))
class LocalToGlobal(Curriculum):
    """Train on one group of classes, then on two, and so on, with a softmax over those alone.

    EarlyStopping in the same `fit` is held back until the last stage.

    Source: Cheng et al., *Local to Global Learning: Gradually Adding Classes for Training Deep
    Neural Networks*, 2019, read against its supplement. That does not define similar classes, so
    groups are chosen as the CurBench benchmark reads the paper.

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

    lag = math.inf
    needs_ids = False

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
        self._group_count = None if stages is None else whole_number("stages", stages, least=2)
        self.restarts = restart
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
            stages = self._group_count or max(2, min(5, classes // 2))
            sizes = [
                len(group) for group in np.array_split(np.arange(classes), min(stages, classes))
            ]
        if sizes[0] < 2:
            raise InputError(
                f"The first stage needs two classes, so {classes} classes allow at most "
                f"{classes - 1} stages, the first group being the largest. Use fewer stages."
            )
        return sizes

    def start(self, view: View) -> None:
        self._count = view.num_classes
        self.stages = self.stage_steps(view.steps, classes=self._count)
        self._ends = list(itertools.accumulate(self.stages))
        self.complete_from = sum(self.stages[:-1])
        self._sizes = self._group_sizes(self._count)
        # A stream needs no pool, since the course skips examples of inactive classes.
        self.unused = ("pool",) if view.is_stream else ()
        self._members = [np.zeros(0, np.int64)] * self._count
        if not view.is_stream:
            sizes = view.examples.class_sizes(self.name, self._count)
            by_class = np.argsort(view.examples.classes, kind="stable")
            self._members = np.split(by_class, sizes.cumsum()[:-1])
        lots = view.random("classes").permutation(self._count)
        drawn = [group.tolist() for group in np.split(lots, np.cumsum(self._sizes)[:-1])]
        self._adopt(self._given or (drawn if self._strategy == "random" else drawn[:1]))

    def classes(self, view: View) -> np.ndarray:
        stage = self._enter_stage(view)
        return self._masks[stage]

    def pool(self, view: View) -> np.ndarray:
        stage = self._enter_stage(view)
        return self._order[: self._pools[stage]]

    def _enter_stage(self, view: View) -> int:
        stage = min(bisect.bisect_right(self._ends, view.step), len(self._ends) - 1)
        while len(self._groups) <= stage:
            self._adopt([*self._groups, self._next_group(view)])
        return stage

    def _adopt(self, groups: list[list[int]]) -> None:
        self._groups, self.groups = groups, [sorted(group) for group in groups]
        self._order = np.concatenate([self._members[c] for c in itertools.chain(*groups)])
        self._pools = np.cumsum([sum(len(self._members[c]) for c in group) for group in groups])
        so_far = itertools.accumulate(groups)
        self._masks = [np.isin(np.arange(self._count), active) for active in so_far]

    def _next_group(self, view: View) -> list[int]:
        active, size = self._masks[-1], self._sizes[len(self._groups)]
        unused = np.flatnonzero(~active)
        if len(unused) == size:
            return unused.tolist()
        totals, counts = np.zeros((2, self._count))
        for ids in view.survey():
            if len(ids := ids[~active[view.examples.classes[ids]]]):
                logs = view.log_probabilities(ids, active=active)
                np.add.at(totals, view.examples.classes[ids], predictions.entropies(logs))
                np.add.at(counts, view.examples.classes[ids], 1)
        entropies = totals[unused] / counts[unused].clip(min=1)
        sign = 1 if self._strategy == "similar" else -1
        return unused[np.argsort(sign * entropies, kind="stable")[:size]].tolist()

    def get_state(self) -> State:
        return {"groups": [list(group) for group in self._groups]}

    def set_state(self, state: State) -> None:
        self._adopt(state["groups"])
