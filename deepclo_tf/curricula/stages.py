"""What the stages of a curriculum mean for the optimizer and for early stopping."""

import bisect
import warnings

import keras

from deepclo_tf._compat import versions
from deepclo_tf._compat.callbacks import fellows
from deepclo_tf.curricula.local_to_global import LocalToGlobal
from deepclo_tf.engine.curriculum import Combination
from deepclo_tf.engine.trial import Snapshot


class Stages:
    """A course's stages. Every curriculum but LGL has a single one."""

    def __init__(self, curriculum: Combination, model: keras.Model, steps: int) -> None:
        pool = curriculum.parts[0]
        self._lgl = pool if isinstance(pool, LocalToGlobal) else None
        self._ends = self._lgl._ends if self._lgl else [steps]
        self.starts, self.steps = [0, *self._ends[:-1]], self._ends[-1]
        self._whole_task_from = max(self.starts[-1], curriculum._full_size_from)
        self._fresh_optimizer = None
        if self._lgl and self._lgl._restart:
            self._fresh_optimizer = Snapshot(versions.built_optimizer_variables(model))
        self._held: dict[keras.callbacks.EarlyStopping, int] = {}

    @property
    def groups(self) -> list[list[int]] | None:
        return None if self._lgl is None else [sorted(group) for group in self._lgl._groups]

    def begin_fit(self) -> None:
        stoppers = fellows(keras.callbacks.EarlyStopping)
        self._held = {each: self._held.get(each, each.start_from_epoch) for each in stoppers}

    def begin_epoch(self, epoch: int, step: int) -> None:
        # Until then, validation loss is mostly about classes or a size not yet trained.
        if step < self._whole_task_from:
            for stopper, own_start in self._held.items():
                stopper.start_from_epoch = max(own_start, epoch + 1)

    def begin_step(self, step: int) -> tuple[int, int]:
        """Restart the optimizer if a stage begins. Return the schedule's step and its length."""
        if self._fresh_optimizer is None:
            return min(step, self.steps - 1), self.steps
        stage = bisect.bisect_right(self.starts, step) - 1
        start, end = self.starts[stage], self._ends[stage]
        if step == start > 0:
            self._fresh_optimizer.restore()
        return min(step, end - 1) - start, end - start

    def end_fit(self, step: int) -> None:
        for stopper, own_start in self._held.items():
            stopper.start_from_epoch = own_start
        if step <= self.starts[-1] > 0:
            warnings.warn(
                f"fit ended at step {step} of {self.steps}, before the last classes were added. "
                "Make epochs × steps_per_epoch equal course.steps, or call fit again.",
                stacklevel=2,
            )
