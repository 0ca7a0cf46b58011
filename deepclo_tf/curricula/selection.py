"""Selection: look at more examples than a step needs, and train on the most useful."""

from typing import Any

import numpy as np

from deepclo_tf.engine.curriculum import (
    ROLES,
    Curriculum,
    Draw,
    Lesson,
    Request,
    Setting,
    State,
    random_stream,
)
from deepclo_tf.errors import InputError, number_in, one_of, whole_number

RULES = ("loss", "learnable", "stale", "random")


class Selection(Curriculum):
    """Keep one batch out of several.

    Args:
        rule: "loss" keeps the highest current loss (Jiang et al., 2019), "learnable" the highest
            current loss minus a teacher's (Mindermann et al., 2022) and "random", the control,
            any. "stale" needs no forward pass: it skips examples whose last training loss was
            below the mean, and reweights those of them that it keeps (Qin et al., 2024).
        candidates: batches drawn for each one kept. Not for "stale".
        teacher: for "learnable": a `Teacher`, a trained model, or its losses as `Scores` takes
            them. By default one is trained on the spot.
        skip: for "stale", the chance of skipping a well-learnt example.
        until: for "stale", the share of training after which nothing is skipped.
    """

    _role = ROLES[1]

    def __init__(
        self,
        rule: str = "learnable",
        *,
        candidates: int = 4,
        teacher: Any = None,
        skip: float = 0.5,
        until: float = 0.875,
    ) -> None:
        self._rule = one_of("selection rule", rule, RULES)
        self.name = f"select:{self._rule}"
        if teacher is not None and self._rule != "learnable":
            raise InputError(f"{self.name} uses no teacher. Use the rule 'learnable', or omit it.")
        self._teacher = "teacher" if teacher is None else teacher
        self._candidates = whole_number("candidates", candidates, most=64)
        self._skip = number_in("skip", skip, "[0, 1)")
        self._until = number_in("until", until, "[0, 1]")
        extra = {"loss": ["model"], "learnable": ["model"], "stale": ["weights"], "random": []}
        self._needs = frozenset(["losses", *extra[self._rule]])

    def _begin(self, setting: Setting) -> None:
        super()._begin(setting)
        setting.learner.check()
        self._random = random_stream(setting.seed, "selection")
        self._irreducible = (
            setting.score(self._teacher).values if self._rule == "learnable" else None
        )

    def _lesson(self, request: Request, draw: Draw) -> Lesson:
        if self._rule == "stale":
            return self._without_well_learnt(request, draw)
        if "model" in self._needs and not request.can_ask_model:
            return draw(request.count)
        lesson = draw(request.count * self._candidates)
        # Candidates can span two passes, and so hold an example twice. Repeats come last.
        is_repeat = np.ones(len(lesson.ids), bool)
        is_repeat[np.unique(lesson.ids, return_index=True)[1]] = False
        best = np.lexsort((-self._merit(lesson), is_repeat))[: request.count]
        return lesson._replace(ids=lesson.ids[np.sort(best)])

    def _merit(self, candidates: Lesson) -> np.ndarray:
        if self._rule == "random":
            return self._random.random(len(candidates.ids))
        losses = self._setting.learner.losses(candidates.ids, candidates.active)
        return losses if self._irreducible is None else losses - self._irreducible[candidates.ids]

    def _without_well_learnt(self, request: Request, draw: Draw) -> Lesson:
        if request.step >= self._until * self._setting.steps:
            return draw(request.count)
        record = self._setting.losses
        ids, weights, missing = [], [], request.count
        while missing:
            lesson = draw(missing)
            is_learnt = record.values[lesson.ids] < record.mean
            is_kept = ~is_learnt | (self._random.random(missing) >= self._skip)
            ids.append(lesson.ids[is_kept])
            weights.append(np.where(is_learnt[is_kept], 1 / (1 - self._skip), 1))
            missing -= len(ids[-1])
        return lesson._replace(ids=np.concatenate(ids), weights=np.concatenate(weights))

    def _get_state(self) -> State:
        return {"random": self._random.bit_generator.state}

    def _set_state(self, state: State) -> None:
        self._random.bit_generator.state = state["random"]
