"""Save a run's whole state now and then, and when it is asked to stop."""

import contextlib
import json
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from deepclo_tf.experiments import records

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def save(path: Path, state: Any) -> None:
    """Write nested plain values and arrays: the arrays as they are, the rest as JSON."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray | np.generic) -> dict[str, str]:
        key = f"array_{len(arrays)}"
        arrays[key] = np.asarray(array)
        return {"__array__": key}

    outline = json.dumps(state, default=set_aside)
    records.write_arrays(path, {"outline": np.frombuffer(outline.encode(), np.uint8), **arrays})


def load(path: Path) -> Any:
    arrays = records.read_arrays(path)
    return json.loads(
        arrays["outline"].tobytes(),
        object_hook=lambda node: arrays[node["__array__"]] if "__array__" in node else node,
    )


class Checkpoints(keras.callbacks.Callback):
    """Calls `write` between steps. List it last, so that every callback has seen the step.

    Args:
        period: write only after a multiple of so many steps, where a syllabus's windows end.
    """

    def __init__(self, write: Callable[[], None], *, seconds: float, period: int) -> None:
        super().__init__()
        self._write, self._seconds, self._period = write, seconds, period
        self._steps, self._written = 0, time.monotonic()
        self._is_interrupted = False

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._steps += 1
        is_due = self._is_interrupted or time.monotonic() - self._written >= self._seconds
        if is_due and self._steps % self._period == 0 and not self.model.stop_training:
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
