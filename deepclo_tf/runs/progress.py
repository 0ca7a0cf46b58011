"""Tell the user on stderr how far the work is, and how long the rest will take."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator

from tqdm import tqdm

from deepclo_tf.runs.records import Record
from deepclo_tf.text import counted

logger = logging.getLogger(__name__)

_SECONDS_TO_ESTIMATE = 2.0
_SECONDS_BETWEEN_LINES = 30.0
# The first steps of a run trace its graph, and say nothing about the pace of the rest.
_WARM_UP_STEPS = 3


class Progress:
    """Follows runs one after another.

    Args:
        runs: how many there are.
        effort: their sum of `Run.effort`.
        has_estimated: whether the user has been told how long they take.
    """

    def __init__(self, runs: int, effort: float, *, has_estimated: bool = False) -> None:
        self._runs, self._effort = runs, effort
        self._runs_done, self._effort_done = 0, 0.0
        self._has_estimated = has_estimated
        self._started = time.monotonic()

    @contextlib.contextmanager
    def following(
        self, label: str, steps: int, effort: float, *, label_noise: float = 0.0
    ) -> Iterator[None]:
        if self._runs > 1:
            label = f"[{self._runs_done + 1}/{self._runs}] {label}"
        if not self._runs_done:
            logger.info("Starting %s.", counted(self._runs, "run") if self._runs > 1 else label)
        self._label = label
        self._steps = steps
        self._began = self._spoke = time.monotonic()
        self._steps_seen = 0
        self._outcome = self._omega = ""
        self._losses: list[float] = []
        self._noise = f" ({100 * label_noise:.4g}% of its labels are wrong)" if label_noise else ""
        with tqdm(desc=self._label, total=steps, unit="step", leave=False, disable=None) as bar:
            self._bar = bar
            yield
        self._runs_done += 1
        self._effort_done += effort
        now = time.monotonic()
        rest = (now - self._started) * (self._effort / self._effort_done - 1)
        ahead = f"; about {duration(rest)} to go" if self._runs_done < self._runs else ""
        if self._runs > 1:
            self._say(f"{self._label}: {self._outcome}{duration(now - self._began)}{ahead}")

    def step(self, step: int) -> None:
        now = time.monotonic()
        self._steps_seen += 1
        if self._steps_seen == _WARM_UP_STEPS:
            self._warmed_up = now
        elif not self._has_estimated and self._steps_seen > _WARM_UP_STEPS:
            elapsed = now - self._warmed_up
            if elapsed > _SECONDS_TO_ESTIMATE or step == self._steps:
                self._estimate(elapsed / (self._steps_seen - _WARM_UP_STEPS))
        if not self._bar.disable:
            self._bar.update(step - self._bar.n)
        elif now - self._spoke > _SECONDS_BETWEEN_LINES:
            self._say(f"{self._label}: step {step:,} of {self._steps:,}")

    def line(self, line: Record) -> None:
        self._losses.append(line["loss"])
        if line.get("omega", 0) > 0:
            self._omega = f", ω {line['omega']:.3f}"
        if line["val_loss"] is None:
            return
        score = f"validation loss {line['val_loss']:.4g}"
        if "val_accuracy" in line:
            score = f"validation accuracy {line['val_accuracy']:.1%}{self._noise}"
        self._outcome = f"{score}, "
        if self._runs == 1:
            loss = sum(self._losses) / len(self._losses)
            self._say(f"step {line['step']:,}: loss {loss:.4f}, {score}{self._omega}")
        self._losses.clear()
        self._omega = ""

    def _estimate(self, seconds_per_step: float) -> None:
        self._has_estimated = True
        total = self._runs * (self._warmed_up - self._began) + self._effort * seconds_per_step
        if self._runs == 1:
            self._say(f"Estimated time for this run: about {duration(total)}.")
        else:
            self._say(
                f"Estimated time for {self._runs} runs, if all go at this one's pace: about "
                f"{duration(total)}. A dry run times each arm."
            )

    def _say(self, text: str) -> None:
        tqdm.write(text, file=sys.stderr)
        self._spoke = time.monotonic()


def duration(seconds: float) -> str:
    """Return a time as people say it.

    >>> duration(45), duration(600), duration(9000), duration(4e6)
    ('45 s', '10 min', '2.5 h', '46 days')
    """
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    hours = seconds / 3600
    return f"{hours:.1f} h" if hours < 100 else f"{hours / 24:,.0f} days"
