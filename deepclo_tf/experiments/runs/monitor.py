"""Follow a run: keep its history, notice divergence, and end it at its budget."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from deepclo_tf._compat.loss_meter import LossMeter
from deepclo_tf.curricula.stability import reading_of
from deepclo_tf.engine import predictions
from deepclo_tf.engine.course import Course
from deepclo_tf.experiments.records import Record
from deepclo_tf.syllabus.fitness import SyllabusFitness


@dataclasses.dataclass(eq=False)
class Monitor(keras.callbacks.Callback):
    """List it after the course and the fitness check.

    Attributes:
        validate: returns the model's logits on the validation images whose `labels` are given.
        every: kept steps between lines of history.
    """

    course: Course
    fitness: SyllabusFitness | None
    validate: Callable[[], np.ndarray]
    labels: np.ndarray
    every: int
    clock: Callable[[], float]
    on_line: Callable[[Record], None]
    on_step: Callable[[int], None]

    def __post_init__(self) -> None:
        super().__init__()
        self._meter = LossMeter(self.course._setting.learner.model)
        self.history: list[Record] = []
        self.stability: list[Record] = []
        self.has_diverged = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._meter.begin_epoch(self.params["steps"])

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._meter.follow_a_reset()
        self._step_before = self.course.step
        if self.course.step in self.course._stages.starts:
            self._read_stability(self.validate(), self.course._next_lesson().active, True)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        step = self.course.step
        self.on_step(step)
        self._meter.end_step()
        if was_rolled_back := step <= self._step_before:
            self._meter.take_mean()
            self.history = [line for line in self.history if line["step"] <= step]
            self.stability = [each for each in self.stability if each["step"] <= step > 0]
        elif not math.isfinite(logs["loss"]):
            self._meter.read()
            self.has_diverged = not (self.fitness and self.fitness._is_watching)
        self.model.stop_training |= self.has_diverged or step >= self.course.steps
        is_due = self.model.stop_training or (step % self.every == 0 and not was_rolled_back)
        if is_due and not (self.history and self.history[-1]["step"] == step):
            self._add_line(step)
        elif step in self.course._stages.starts[1:]:
            self._read_stability(self.validate(), self.course._active, False)

    def _add_line(self, step: int) -> None:
        logits = self.validate()
        logs = predictions.log_probabilities(logits, True, None)
        line = {
            "step": step,
            "executed_steps": step + self.course.costs["discarded"].steps,
            "seconds": self.clock(),
            "loss": self._meter.take_mean(),
            "learning_rate": float(np.array(self.model.optimizer.learning_rate)),
            "val_loss": float(-logs[np.arange(len(logs)), self.labels].mean()),
            "val_accuracy": float((logs.argmax(axis=1) == self.labels).mean()),
        }
        if self.fitness:
            line["omega"] = self.fitness._omega
        self.history.append(line)
        self._read_stability(logits, self.course._active, False)
        self.on_line(line)

    def _read_stability(self, logits: np.ndarray, active: Any, starts_stage: bool) -> None:
        logs = predictions.log_probabilities(logits, True, active)
        reading = reading_of(self.course.step, logs, active, starts_stage=starts_stage)
        self.stability.append(dataclasses.asdict(reading))

    def get_state(self) -> Record:
        self._meter.read()
        loss = (self._meter.total, self._meter.count)
        return {"history": self.history, "stability": self.stability, "loss": loss}

    def set_state(self, state: Record) -> None:
        self.history, self.stability = state["history"], state["stability"]
        self._meter.total, self._meter.count = state["loss"]
