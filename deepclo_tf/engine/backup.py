"""Save training now and then: by the clock, or beside Keras's `BackupAndRestore`."""

import contextlib
import io
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from deepclo_tf import files, states
from deepclo_tf._compat import callbacks, distribution, versions
from deepclo_tf.engine.task.examples import Examples
from deepclo_tf.engine.trial import Snapshot, training_variables
from deepclo_tf.errors import InputError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Checkpoints(keras.callbacks.Callback):
    """Calls `write` between steps. List it last, so that every callback has seen the step.

    Args:
        is_ready: whether this step may be saved. A syllabus's window must have ended.
    """

    def __init__(
        self,
        write: Callable[[], None],
        *,
        seconds: float,
        is_ready: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__()
        self._write, self._seconds, self._is_ready = write, seconds, is_ready
        self._written = time.monotonic()
        self._is_interrupted = False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        is_due = self._is_interrupted or time.monotonic() - self._written >= self._seconds
        if is_due and self._is_ready() and not self.model.stop_training:
            self._write()
            self._written = time.monotonic()
            if self._is_interrupted:
                raise KeyboardInterrupt

    @contextlib.contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        """Let Ctrl-C or SIGTERM wait for a checkpoint. A second one does not wait."""
        is_main = threading.current_thread() is threading.main_thread()
        handlers = {s: signal.signal(s, self._interrupt) for s in _STOP_SIGNALS if is_main}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    @property
    def is_interrupted(self) -> bool:
        return self._is_interrupted

    def _interrupt(self, number: int, frame: Any) -> None:
        if self._is_interrupted:
            raise KeyboardInterrupt
        self._is_interrupted = True


def fit_resumably(
    model: keras.Model, course: Any, examples: Examples, checkpoints: tuple[Path, float] | None
) -> float:
    """Train a course to its end, from its checkpoint if it has one. Return the seconds before."""
    # Workers have no disk in common, on which to agree where to resume.
    if checkpoints is None or distribution.has_workers(model.distribute_strategy):
        distribution.fit(model, course.dataset(), steps_per_epoch=course.steps, callbacks=[course])
        return 0.0
    (path, seconds), variables = checkpoints, training_variables(model)
    earlier, started = 0.0, time.perf_counter()
    if path.exists():
        saved = states.load(path)
        if saved["examples"] != examples.fingerprint:
            raise InputError(f"{path} is a checkpoint of other examples. Delete it.")
        course.set_state(saved["course"])
        Snapshot(variables, saved["variables"]).restore()
        earlier = saved["seconds"]

    def write() -> None:
        state = {"course": course.get_state(), "variables": Snapshot(variables).values}
        spent = earlier + time.perf_counter() - started
        with files.open_replacing(path, "wb") as file:
            states.save(file, state | {"examples": examples.fingerprint, "seconds": spent})

    if left := course.steps - course.step:
        saver = Checkpoints(write, seconds=seconds)
        with saver.deferring_interrupts():
            distribution.fit(
                model, course.dataset(), steps_per_epoch=left, callbacks=[course, saver]
            )
        write()
    return earlier


def back_up(
    owner: keras.callbacks.Callback,
    name: str,
    get_state: Callable[[], Any],
    set_state: Callable[[Any], None],
) -> None:
    """In `on_train_begin`, join each `BackupAndRestore`, which saves no callback's state."""

    def with_ours(theirs: Any) -> list[keras.callbacks.Callback]:
        ours = _Backup(theirs, name, get_state, set_state)
        ours.set_model(owner.model)
        ours.set_params(owner.params)
        # Ours is written first, so that Keras never resumes at an epoch that we lack.
        return [ours, theirs]

    callbacks.replace(keras.callbacks.BackupAndRestore, with_ours)


def lacks(name: str, epoch: int) -> bool:
    """Tell whether this `fit` has backups, but none of that name for the start of an epoch."""
    ours = callbacks.beside(_Backup)
    return bool(ours) and not any(each.has(name, epoch) for each in ours)


class _Backup(keras.callbacks.Callback):
    """Keeps a file for the start of each recent epoch in Keras's folder, which Keras clears."""

    def __init__(
        self, theirs: Any, name: str, get_state: Callable[[], Any], set_state: Callable[[Any], None]
    ) -> None:
        super().__init__()
        self._folder, self._name = str(theirs.backup_dir), name
        self._get_state, self._set_state = get_state, set_state
        self._every = theirs.save_freq if isinstance(theirs.save_freq, int) else 0
        self._has_begun = False

    def has(self, name: str, epoch: int) -> bool:
        return name == self._name and tf.io.gfile.exists(self._path(epoch))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        if self.has(self._name, epoch):
            with tf.io.gfile.GFile(self._path(epoch), "rb") as file:
                saved = states.load(io.BytesIO(file.read()))
            Snapshot(self._variables(), saved["variables"]).restore()
            self._set_state(saved["state"])
        elif self._every:
            self._write(epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._write(epoch + 1)
        expired = self._path(epoch - 2 - math.ceil(self._every / (self.params.get("steps") or 1)))
        if tf.io.gfile.exists(expired):
            tf.io.gfile.remove(expired)

    def _variables(self) -> list[Any]:
        # From a backup in mid-epoch Keras repeats the epoch, so all must go back to its start.
        return (training_variables if self._every else versions.unsaved_variables)(self.model)

    def _write(self, epoch: int) -> None:
        contents, path = io.BytesIO(), self._path(epoch)
        states.save(
            contents, {"variables": Snapshot(self._variables()).values, "state": self._get_state()}
        )
        tf.io.gfile.makedirs(self._folder)
        with tf.io.gfile.GFile(f"{path}.partial", "wb") as file:
            file.write(contents.getvalue())
        tf.io.gfile.rename(f"{path}.partial", path, overwrite=True)

    def _path(self, epoch: int) -> str:
        return tf.io.gfile.join(self._folder, f"deepclo-{self._name}-{epoch}.npz")
