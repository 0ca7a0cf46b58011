"""A teacher trained on the spot, whose losses say how hard each example is."""

import logging
import os
import time
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np

from deepclo_tf.costs import Cost
from deepclo_tf.engine.view import View
from deepclo_tf.errors import DivergedError, InputError, whole_number

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Teacher:
    """Train the course's own model by shuffling, note its losses, and reset it.

    Args:
        steps: how long each teacher trains. By default, as long as the course.
        folds: with 2 or more, that many teachers each score the examples they did not train on.
        cache: an `.npz` file to save the scores in, and to reuse them from. Until then, the
            teacher's checkpoints lie beside it.
        checkpoint_seconds: the time between those.
    """

    _: KW_ONLY
    steps: int | None = None
    folds: int = 1
    cache: str | os.PathLike[str] | None = None
    checkpoint_seconds: float = 60.0

    def checkpoint(self, fold: int) -> Path:
        return Path(self.cache or "").with_suffix(f".teacher-{fold}.npz")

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


def teacher_losses(teacher: Teacher, view: View) -> tuple[np.ndarray, Cost, float]:
    """Return its loss on each example, their cost, and the seconds of that before a resumption."""
    examples, steps = view.examples, teacher.steps or view.steps
    random = view.random("teacher")
    strata = examples.classes if examples.has_classes else np.zeros(len(examples))
    folds = np.empty(len(examples), np.int8)
    by_class = np.lexsort((random.random(len(examples), np.float32), strata))
    folds[by_class] = np.arange(len(examples)) % teacher.folds
    losses, started, earlier = np.empty(len(examples)), time.perf_counter(), 0.0
    for fold in range(teacher.folds):
        logger.info("Training teacher %d of %d for %d steps", fold + 1, teacher.folds, steps)
        scored = np.flatnonzero(folds == fold)
        taught = scored if teacher.folds == 1 else np.flatnonzero(folds != fold)
        saving = teacher.cache and (teacher.checkpoint(fold), teacher.checkpoint_seconds)
        with view.teacher(taught, steps, int(random.integers(2**31)), saving or None) as trained:
            losses[scored], earlier = trained.losses(scored), earlier + trained.earlier_seconds
    if not np.isfinite(losses).all():
        raise DivergedError("The teacher's training diverged. Lower the learning rate.")
    total = teacher.folds * steps
    forwarded = total * view.batch_size + len(examples)
    return losses, Cost(total, forwarded, time.perf_counter() - started + earlier), earlier
