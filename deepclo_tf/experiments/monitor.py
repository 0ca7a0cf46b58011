"""Follow a run: keep its history, notice divergence, and end it at its budget."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from deepclo_tf.callbacks.fitness import SyllabusFitness
from deepclo_tf.callbacks.stability import Reading
from deepclo_tf.curricula.course import Course
from deepclo_tf.experiments.records import Record
from deepclo_tf.training import predictions
from deepclo_tf.training.loss_meter import LossMeter


class Monitor(keras.callbacks.Callback):
    """List it after the course and the fitness check.

    Args:
        validate: returns the model's logits on the validation images whose `labels` are given.
        every: kept steps between lines of history.
    """

    def __init__(
        self,
        course: Course,
        fitness: SyllabusFitness | None,
        validate: Callable[[], np.ndarray],
        labels: np.ndarray,
        *,
        every: int,
        clock: Callable[[], float],
        on_line: Callable[[Record], None],
        on_step: Callable[[int], None],
    ) -> None:
        super().__init__()
        self._course, self._fitness = course, fitness
        self._validate, self._labels, self._every = validate, labels, every
        self._clock, self._on_line, self._on_step = clock, on_line, on_step
        self._meter = LossMeter(course._setting.learner.model)
        self.history: list[Record] = []
        self.stability: list[Record] = []
        self.has_diverged = False
        self._was_replaced = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._meter.tracker_was_reset()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._was_replaced:
            self._meter.start_afresh()
        if self._course.step in self._course._stages.starts:
            self._read_stability(self._validate(), self._course._next_lesson().active, starts_stage=True)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step, fitness = self._course.step, self._fitness
        self._on_step(step)
        self._was_replaced = fitness is not None and fitness._has_just_replaced
        if self._was_replaced and self._course.costs["discarded"].steps:
            self.history = [line for line in self.history if line["step"] <= step]
            self.stability = [reading for reading in self.stability if reading["step"] <= step > 0]
            return
        self.has_diverged = not math.isfinite(logs["loss"]) and not (fitness and fitness._is_watching)
        self.model.stop_training |= self.has_diverged or step >= self._course.steps
        if self.model.stop_training or step % self._every == 0:
            self._add_line(step)
        elif batch + 1 == self.params["steps"]:
            self._meter.read()

    def _add_line(self, step: int) -> None:
        logits = self._validate()
        logs = predictions.log_probabilities(logits, True, None)
        line = {
            "step": step,
            "executed_steps": step + self._course.costs["discarded"].steps,
            "seconds": self._clock(),
            "loss": self._meter.take_mean(),
            "learning_rate": float(np.array(self.model.optimizer.learning_rate)),
            "val_loss": float(-logs[np.arange(len(logs)), self._labels].mean()),
            "val_accuracy": float((logs.argmax(axis=1) == self._labels).mean()),
        }
        if self._fitness:
            line["omega"] = self._fitness._omega
        self.history.append(line)
        self._read_stability(logits, self._course._active, starts_stage=False)
        self._on_line(line)

    def _read_stability(self, logits: np.ndarray, active: Any, *, starts_stage: bool) -> None:
        logs = predictions.log_probabilities(logits, True, active)
        reading = Reading._of(self._course.step, logs, active, starts_stage)
        self.stability.append(dataclasses.asdict(reading))

    def get_state(self) -> Record:
        if not self._was_replaced:
            self._meter.read()
        loss = (0.0, 0.0) if self._was_replaced else (self._meter.total, self._meter.count)
        return {"history": self.history, "stability": self.stability, "loss": loss}

    def set_state(self, state: Record) -> None:
        self.history, self.stability = state["history"], state["stability"]
        self._meter.total, self._meter.count = state["loss"]
