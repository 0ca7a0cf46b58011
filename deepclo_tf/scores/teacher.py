"""A teacher trained on the spot, whose losses say how hard each example is."""

import logging
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np

from deepclo_tf.costs import Cost
from deepclo_tf.engine.curriculum import Setting, random_stream
from deepclo_tf.engine.learner import Learner
from deepclo_tf.engine.trial import borrowed
from deepclo_tf.errors import DivergedError, InputError, whole_number
from deepclo_tf.scores.scores import Scores

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Teacher:
    """Train the course's own model by shuffling, note its losses, and reset it.

    Args:
        steps: how long each teacher trains. By default, as long as the course.
        folds: with 2 or more, that many teachers each score the examples they did not train on.
        cache: an `.npz` file to save the scores in, and to reuse them from.
    """

    _: KW_ONLY
    steps: int | None = None
    folds: int = 1
    cache: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        whole_number("The teacher's folds", self.folds, most=20)
        if self.steps is not None:
            whole_number("The teacher's steps", self.steps)
        if self.cache is not None and (
            Path(self.cache).suffix != ".npz" or not Path(self.cache).parent.is_dir()
        ):
            raise InputError(
                f"cache must be an .npz path in a folder that exists; received {self.cache}."
            )


def teacher_scores(
    teacher: Teacher, setting: Setting, train: Callable[[np.ndarray, int, int], None]
) -> Scores:
    """Return the teacher's losses. `train(ids, steps, seed)` trains the course's model."""
    examples, model = setting.examples, setting.learner.model
    steps = teacher.steps or setting.steps
    name = f"teacher,steps={steps},folds={teacher.folds}"
    if teacher.cache is not None and Path(teacher.cache).exists():
        cached = Scores(examples, teacher.cache)
        if cached.name != name:
            raise InputError(
                f"{teacher.cache} holds {cached.name}, not {name}. Name another cache."
            )
        return cached

    random = random_stream(setting.seed, "teacher")
    folds = np.empty(len(examples), np.int8)
    by_class = np.lexsort((random.random(len(examples), np.float32), examples.classes))
    folds[by_class] = np.arange(len(examples)) % teacher.folds
    total = teacher.folds * steps
    cost = Cost(total, total * setting.batch_size)
    losses = np.empty(len(examples))
    setting.learner.check()
    learner = Learner(model, examples, cost)
    for fold in range(teacher.folds):
        logger.info("Training teacher %d of %d for %d steps", fold + 1, teacher.folds, steps)
        scored = np.flatnonzero(folds == fold)
        taught = scored if teacher.folds == 1 else np.flatnonzero(folds != fold)
        with borrowed(model):
            with cost.timed():
                train(taught, steps, int(random.integers(2**31)))
            losses[scored] = learner.cross_entropies(scored)
    if not np.isfinite(losses).all():
        raise DivergedError("The teacher's training diverged. Lower the learning rate.")
    scores = Scores._from_teacher(examples, losses, name, cost)
    if teacher.cache is not None:
        scores.save(teacher.cache)
    return scores
