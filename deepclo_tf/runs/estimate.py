"""A dry run: what some runs will cost, from a few steps of each arm on this device.

The time comes from about 40 steps of each arm, with its whole schedule squeezed into them. Teachers
and the baseline of a fitness check are counted by their steps. An audit and any steps that a check
undoes are not counted, and the output says so. The disk is that of the finished runs, without the
report or the checkpoint of the run in progress. Images are decoded into the cache as usual.
"""

import collections
import dataclasses
import logging
import math
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from tqdm import tqdm

from deepclo_tf import text
from deepclo_tf._compat import devices, distribution
from deepclo_tf.engine.view import REHEARSAL
from deepclo_tf.errors import InputError
from deepclo_tf.recipes import arms
from deepclo_tf.recipes.assembly import Assembly
from deepclo_tf.recipes.task import Task
from deepclo_tf.runs import monitor
from deepclo_tf.runs.progress import duration
from deepclo_tf.runs.records import BASELINE
from deepclo_tf.runs.run import Run
from deepclo_tf.scores.teacher import teachers_of
from deepclo_tf.scores.transfer import Audited

logger = logging.getLogger(__name__)

_TIMED_STEPS = 40
_TIMED_EXAMPLES = 256
_PATIENCE_SECONDS = 20.0
# A step this many times the median has traced a new graph, which a long run does no more often.
_ONE_OFF = 5
_BYTES_PER_LINE = 200


class Planned(NamedTuple):
    """The runs that one arm has left, and the steps, seconds and bytes of each."""

    arm: str
    runs: int
    steps: int
    seconds: float
    bytes: int


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate:
    """What a command would cost. Print it for a table.

    Attributes:
        folder: where the runs would be.
        arms: a `Planned` for each arm, and for its trials of learning rates.
        finished: how many runs are over already.
        omitted: the work that could not be timed without doing it.
    """

    folder: Path
    arms: tuple[Planned, ...]
    finished: int
    omitted: tuple[str, ...]

    @property
    def runs(self) -> int:
        return sum(each.runs for each in self.arms)

    @property
    def seconds(self) -> float:
        return sum(each.runs * each.seconds for each in self.arms)

    @property
    def bytes(self) -> int:
        return sum(each.runs * each.bytes for each in self.arms)

    def __repr__(self) -> str:
        if not self.arms:
            return f"Dry run: nothing is left to do in {self.folder}."
        rows = [
            (arm, f"{runs:,}", f"{steps:,}", duration(seconds), size(disk))
            for arm, runs, steps, seconds, disk in self.arms
        ]
        header = ("arm", "runs", "steps each", "time each", "disk each")
        sentences = [
            f"Dry run: {text.counted(self.runs, 'run')} would take about {duration(self.seconds)} "
            f"and {size(self.bytes)} in {self.folder}."
        ]
        if self.finished:
            sentences.append(f"Already over: {text.counted(self.finished, 'run')}.")
        sentences.append(f"That is from a few steps of each arm on the {devices.describe()}.")
        if self.omitted:
            sentences.append(f"The time leaves out {'; '.join(self.omitted)}.")
        return f"{text.table([header, *rows], '<>>>>')}\n\n{text.paragraph(' '.join(sentences))}"


class Pace(NamedTuple):
    """The seconds that an arm spends once, on each step, and on each example that it scores."""

    once: float
    step: float
    example: float


def estimate(runs: Sequence[Run], folder: Path) -> Estimate:
    """Return the cost of the runs that are not over. One that was begun counts in full."""
    alike = collections.defaultdict(list)
    for run in runs:
        if not run.folder.is_over:
            alike[run.arm.name + " (tuning)" * run.is_trial].append(run)
    estimator = _Estimator()
    planned = [estimator.planned(name, each[0], len(each)) for name, each in alike.items()]
    finished = len(runs) - sum(map(len, alike.values()))
    return Estimate(folder, tuple(planned), finished, tuple(estimator.omitted))


def size(count: float) -> str:
    """Return bytes as people say them.

    >>> size(4_200_000), size(1.5e12)
    ('4.20 MB', '1.50 TB')
    """
    return tqdm.format_sizeof(count).translate({ord(unit): f" {unit}" for unit in "kMGT"}) + "B"


class _Estimator:
    """Arms that differ only in their length or their fitness check share one measurement."""

    def __init__(self) -> None:
        self._paces: dict[Any, Pace] = {}
        self.omitted: dict[str, None] = {}

    def planned(self, name: str, run: Run, count: int) -> Planned:
        logger.info("Timing %s", name)
        started = time.perf_counter()
        with run.study.task(run.arm, run.seed, run.rate) as task:
            assembly = _assembly(run, run.arm, task)
            course = assembly.course
            last_stage = run.config["settings"]["steps"] - task.steps
            has_rounds = bool(run.arm.rounds)
            log_every, validate_every = monitor.intervals(task, course.steps, has_rounds=has_rounds)
            scored = math.ceil(course.steps / validate_every) * len(task.watched)
            scored += len(task.validation) + len(task.test) * (not run.is_trial)
            disk = _BYTES_PER_LINE * math.ceil(course.steps / log_every) + _bytes_of(run, task)
        seconds = time.perf_counter() - started

        steps = course.steps + last_stage
        pace = self._pace(run)
        seconds += pace.once + steps * pace.step + scored * pace.example

        teachers = set(teachers_of(run.arm.curricula))
        ordinary = [each.steps or run.steps for each in teachers for _ in range(each.folds)]
        if assembly.baseline_steps:
            ordinary.append(assembly.baseline_steps)
            self.omitted["any steps that a fitness check undoes"] = None
        if ordinary:
            plain = self._pace(dataclasses.replace(run, arm=arms.parse(BASELINE)))
            seconds += plain.once + sum(ordinary) * plain.step
            seconds += len(teachers) * len(task.examples) * plain.example
        if Audited.among(course.controls.shared):
            self.omitted["the audit, with its backbone's pass over the images"] = None
        return Planned(name, count, steps + sum(ordinary), seconds, disk)

    def _pace(self, run: Run) -> Pace:
        arm = run.arm
        # A curriculum may take more batches to a step unless its arm names its steps.
        key = (repr(arm.parts), id(arm.own), bool(arm.steps and arm.curricula))
        if key not in self._paces:
            self._paces[key] = _measured(run)
        return self._paces[key]


def _assembly(run: Run, arm: arms.Arm, task: Task) -> Assembly:
    return Assembly(arm, task, {REHEARSAL: True}, is_balanced=run.is_balanced)


def _bytes_of(run: Run, task: Task) -> int:
    """Write a run's large files to a temporary folder, and return their size."""
    if run.is_trial:
        return 0
    shares = None
    if not task.is_own:
        shares = np.zeros((len(task.test), len(task.examples.class_names or ())), np.float32)
    with tempfile.TemporaryDirectory() as drafts:
        run.draft_model_and_predictions(Path(drafts), task, shares)
        written = sum(path.stat().st_size for path in Path(drafts).iterdir())
    return written + (0 if task.is_own else monitor.ServedImages.bytes(task.examples.image_shape))


def _measured(run: Run) -> Pace:
    """Time the whole course in miniature, since its later steps may cost more than its first."""
    arm = dataclasses.replace(run.arm, fitness={}, rounds=None)
    syllabus = arm.new_syllabus(run.seed)
    watch = _Stopwatch(syllabus.window if syllabus else 1)
    with run.study.task(arm, run.seed, run.rate) as task:
        steps = task.steps
        task.steps = min(steps, watch.most_steps)
        try:
            assembly = _assembly(run, arm, task)
        except InputError:  # The curriculum needs a longer course, so its start is timed.
            task.steps = steps
            assembly = _assembly(run, arm, task)
        course = assembly.course
        batches = assembly.dataset()
        watch.times.append(time.perf_counter())
        callbacks = [course, watch]
        distribution.fit(task.model, batches, steps_per_epoch=course.steps, callbacks=callbacks)

        task.watched = task.watched.take(np.arange(min(_TIMED_EXAMPLES, len(task.watched))))
        tracing, scoring = _validation_seconds(task), _validation_seconds(task)
    seconds = np.diff(watch.times)
    steady = seconds[min(watch.warm_up, len(seconds) - 1) :]
    if arm.curricula:
        steady = steady[steady <= _ONE_OFF * np.median(steady)]
    once = seconds.sum() - len(seconds) * steady.mean() + tracing - scoring
    return Pace(max(float(once), 0.0), float(steady.mean()), scoring / len(task.watched))


def _validation_seconds(task: Task) -> float:
    task.latest = None
    started = time.perf_counter()
    task.validate()
    return time.perf_counter() - started


class _Stopwatch(keras.callbacks.Callback):
    """Notes when each step ends, and stops a slow model early.

    A syllabus orders whole windows, two of them ahead, so only later and whole ones count.
    """

    def __init__(self, window: int) -> None:
        super().__init__()
        self._window = window
        self.warm_up = 2 * window
        self.most_steps = self.warm_up + window * max(4, math.ceil(_TIMED_STEPS / window))
        self.times: list[float] = []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        float(logs.get("loss", 0))  # Wait for the device.
        self.times.append(time.perf_counter())
        timed = len(self.times) - 1 - self.warm_up
        if timed > 0 and timed % (2 * self._window) == 0:
            is_slow = self.times[-1] - self.times[self.warm_up] > _PATIENCE_SECONDS
            # A course with stages may be some times as long as its `steps`.
            self.model.stop_training |= is_slow or timed >= 4 * self.most_steps
