"""Deep-CLO's stage III: judge a syllabus by its loss, and replace it if it is unfit."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, Protocol

import keras
import numpy as np

from deepclo_tf._compat import insides
from deepclo_tf.engine import backup
from deepclo_tf.engine.course import Course
from deepclo_tf.engine.trial import Trial
from deepclo_tf.errors import InputError, number_in, one_of, whole_number
from deepclo_tf.syllabus.baseline import Baseline, Logs, StretchWatcher
from deepclo_tf.syllabus.syllabus import Syllabus

ON_EXHAUSTED = ("baseline", "stop")
# Prefetching holds a few batches. More than this, and more than half a stretch, is a buffer.
_ORDINARY_LAG = 16


class Replaceable(Protocol):
    """What the check needs of a syllabus, or of a course's `controls`."""

    @property
    def candidates(self) -> tuple[str, ...]: ...

    @property
    def batches_served(self) -> int: ...

    def switch_to(self, turn: int) -> None: ...


@dataclasses.dataclass(frozen=True)
class Decision:
    """The verdict on one stretch.

    `step` counts executed steps, discarded ones included. `baseline` and `omega` are NaN for a
    stretch that could not be judged, since β was measured at another learning rate.
    """

    step: int
    measure: str
    loss: float
    baseline: float
    omega: float
    signal: str


class SyllabusFitness(StretchWatcher):
    """Every `pi` steps, compute ω = loss / β and continue, replace or stop (Algorithm 2).

    The first batch after a replacement has the new order, unless something downstream reads ahead.
    After your own `prefetch(n)`, about n batches keep the old order, and `class_weight` adds two or
    three. With `steps_per_execution`, a stretch ends with the execution that completes it.
    `BackupAndRestore` saves the checks' state too.

    Four set-ups cannot be judged, and are refused: a `pi` longer than training, a syllabus that
    `fit` does not read, `cache()` or a large buffer after the syllabus, and `model.evaluate` inside
    a batch callback.

    A rollback restores every variable of the model and its optimizer, and no other callback's
    memory:

    - `EarlyStopping` has counted any epoch that ended in the discarded stretch, and its best
      weights may come from there. A file that `ModelCheckpoint` saved there stays until it is
      replaced.
    - The rate stays as `ReduceLROnPlateau` or `LearningRateScheduler` set it. A schedule inside the
      optimizer goes back with its step count.
    - The epoch's logged loss includes the discarded steps, unless their loss was not finite.

    Args:
        syllabus: the `Syllabus` applied to the training data, or a `Course`.
        baseline: β for each stretch, from `measure_baseline`, or one number for one check.
        pi: steps in a stretch. Stretches may cross epochs.
        tolerance: a stretch is fit if ω ≤ 1 + tolerance.
        rollback: return model and optimizer to the start of an unfit stretch.
        on_exhausted: with no backup left, go on unordered ("baseline") or end training ("stop").
        probe: held-out `(images, labels)` or batches, whose loss then stands for the training
            loss. A `Course` needs one, since training loss flatters easy batches.

    Attributes:
        decisions: one `Decision` per stretch of the latest `fit`.
        discarded_steps: how many of its steps were rolled back.
    """

    def __init__(
        self,
        syllabus: Syllabus | Course,
        *,
        baseline: float | Sequence[float],
        pi: int = 500,
        tolerance: float = 0.05,
        rollback: bool = True,
        on_exhausted: str = "baseline",
        probe: Any = None,
    ) -> None:
        super().__init__(pi, probe)
        if not isinstance(syllabus, Syllabus | Course):
            raise InputError(f"Expected the Syllabus or Course to judge; received {syllabus!r}.")
        if isinstance(syllabus, Course) and probe is None:
            raise InputError(
                "Training loss flatters a curriculum that serves easy examples. To judge a Course, "
                "pass held-out data as probe=, here and to measure_baseline."
            )
        self._course = syllabus if isinstance(syllabus, Course) else None
        self._subject: Replaceable = syllabus.controls if isinstance(syllabus, Course) else syllabus
        self._betas = _betas(baseline, self.pi, probe is not None)
        self._rates = list(baseline.rates) if isinstance(baseline, Baseline) else []
        self.tolerance = number_in("tolerance", tolerance, "[0, inf]")
        self._rollback = rollback
        self._stops = one_of("on_exhausted", on_exhausted, ON_EXHAUSTED) == "stop"
        self._resumed: dict[str, Any] | None = None
        self._courses: list[Course] = []
        self._is_arranged = False
        self.decisions: list[Decision] = []

    @property
    def discarded_steps(self) -> int:
        steps = [0, *(decision.step for decision in self.decisions)]
        stretches = zip(np.diff(steps).tolist(), self.decisions, strict=True)
        return (
            sum(length for length, each in stretches if each.signal != "continue") * self._rollback
        )

    def among(self, callbacks: Sequence[keras.callbacks.Callback]) -> list[Any]:
        """Return the callbacks for the next `fit`: this one, and the others adapted to it.

        A check that is simply listed among `fit`'s callbacks finds and adapts them itself.
        """
        self._is_arranged = True
        return [self, *self._adapted(list(callbacks))]

    def _adapted(self, callbacks: list[Any]) -> list[Any]:
        self._courses = [each for each in callbacks if isinstance(each, Course)]
        return backup.joined(callbacks, "fitness", self.get_state, self._set_state)

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        if not self._is_arranged:
            insides.rearrange(self._adapted)
        self._is_arranged = False
        if self._course is not None and self._course not in self._courses:
            raise InputError(
                "The course is not among fit's callbacks. Pass callbacks=[course, fitness]."
            )
        for course in self._courses:
            course.controls.check_replaceable()
        self._set_state(self._resumed or {})
        self._resumed = None

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        super().on_epoch_begin(epoch, logs)
        self._epoch = epoch
        self._epoch_start: int | None = None

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_begin(batch, logs)
        # Only now has any backup been restored.
        if self._epoch_start is None:
            self._epoch_start = self._step
        if self._step == 0:
            check_length(self.pi, self._most_steps())
        self._is_first_execution = self._step == self._first_step
        # A syllabus has served ahead, so it is not asked again.
        if self._is_first_execution and self._course is not None:
            self._served_before = self._subject.batches_served

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_end(batch, logs)
        if logs is not None and self.decisions and self.decisions[-1].step == self._step:
            logs["omega"] = self.decisions[-1].omega

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        # NaN keeps History's rows, and CSVLogger's, in line with the epochs.
        if logs is not None:
            logs["omega"] = self.omega_since(self._epoch_start or 0)

    def on_train_end(self, logs: Logs = None) -> None:
        if not self.decisions and not self.model.stop_training:
            warnings.warn(
                f"fit ended after {self._step} steps, before the first check at pi={self.pi}, so "
                "nothing was judged. Lower pi.",
                stacklevel=2,
            )

    def omega_since(self, step: int) -> float:
        """Return the latest ω if it was measured after so many executed steps, and else NaN."""
        is_new = bool(self.decisions) and self.decisions[-1].step > step
        return self.decisions[-1].omega if is_new else math.nan

    def _most_steps(self) -> float:
        """Return how many steps this `fit` can take, as far as that is known."""
        epochs = (self.params.get("epochs") or math.inf) - self._epoch
        if self.params.get("steps"):
            return epochs * self.params["steps"]
        return min((course.steps - course.step for course in self._courses), default=math.inf)

    def _beta(self) -> float:
        """Return this stretch's β, or NaN if a callback has set a rate that β did not have."""
        executed = min(len(self.decisions), len(self._betas) - 1)
        kept = self._passed if self._rollback else executed
        # A rollback takes a course's schedule back, but no callback's.
        if not self._rates or self._rate() in (self._rates[kept], self._rates[executed]):
            return self._betas[kept]
        if not any(math.isnan(decision.baseline) for decision in self.decisions):
            warnings.warn(
                f"At step {self._step} the learning rate is not the one at which β was measured, "
                "so such stretches are kept without a verdict. To judge them, measure β with the "
                "callback that sets the rate: in clo.fit, fitness={'callbacks': [...]}.",
                stacklevel=2,
            )
        return math.nan

    def _on_stretch_end(self, loss: float) -> None:
        candidates = self._subject.candidates
        name = candidates[self._unfit]
        beta = self._beta()
        omega = loss / beta
        if math.isfinite(loss) and (math.isnan(beta) or omega <= 1 + self.tolerance):
            signal = "continue"
        else:
            signal = "replace" if self._unfit + 1 < len(candidates) else "stop"
        self.decisions.append(Decision(self._step, name, loss, beta, omega, signal))
        if signal != "continue":
            self._replace()
        if signal == "stop":
            self.model.stop_training |= self._stops
            outcome = "Training ends" if self._stops else "Training goes on with unordered batches"
            warnings.warn(
                f"{name} is unfit at step {self._step} (ω = {omega:.7g}) and no backup is left. "
                f"{outcome}; {self.discarded_steps} steps were discarded.",
                stacklevel=2,
            )
        self._start_stretch()

    def _replace(self) -> None:
        if self._trial is not None:
            self._trial.undo(keep_rate=True)
            for course in self._courses:
                course.controls.rewind(self._step - self._stretch_start)
        self._subject.switch_to(self._unfit)

    def _start_stretch(self, values: Sequence[np.ndarray] | None = None) -> None:
        has_stopped = self._unfit == len(self._subject.candidates)
        self.is_watching = not has_stopped and self._passed < len(self._betas)
        may_roll_back = self.is_watching and self._rollback
        self._trial = Trial(self.model, values=values) if may_roll_back else None

    @property
    def _unfit(self) -> int:
        return len(self.decisions) - self._passed

    @property
    def _passed(self) -> int:
        return sum(decision.signal == "continue" for decision in self.decisions)

    def _check_stream(self) -> None:
        steps = self._step - self._first_step
        lag = self._subject.batches_served - self._served_before - steps
        if lag < 0:
            raise InputError(
                f"fit has taken {steps} steps but the syllabus served {steps + lag} batches, so ω "
                "would not be about it. Train on batches.apply(syllabus), with no cache() or "
                "rebatching after it."
            )
        is_buffered = self._is_first_execution and lag > max(_ORDINARY_LAG, self.pi / 2)
        if is_buffered and self._course is None:
            raise InputError(
                f"{lag} ordered batches wait in a buffer, so a replacement would arrive too late "
                f"to be judged in pi={self.pi} steps. Move shuffle() or the large prefetch() "
                "before the syllabus."
            )

    def get_state(self) -> dict[str, Any]:
        """Return what a new process needs to go on from this step. Call it after a step."""
        self._meter.read()
        return {
            "step": self._step,
            "decisions": [dataclasses.asdict(decision) for decision in self.decisions],
            "loss": [self._meter.total, self._meter.count],
            "start": self._trial.start.values if self._trial else [],
            "betas": self._betas,
            "rates": self._rates,
        }

    def _set_state(self, state: dict[str, Any]) -> None:
        self.decisions = [Decision(**decision) for decision in state.get("decisions", ())]
        # β that was measured again after an interrupt may have started from trained weights.
        self._betas = list(state.get("betas", self._betas))
        self._rates = list(state.get("rates", self._rates))
        self._step = self._first_step = state.get("step", 0)
        self._stretch_start = self.decisions[-1].step if self.decisions else 0
        self._meter.total, self._meter.count = state.get("loss", (0.0, 0.0))
        self._start_stretch(state.get("start"))
        self._subject.switch_to(self._unfit)
        self._served_before = self._subject.batches_served

    def resume_from(self, state: dict[str, Any]) -> None:
        """Make the next `fit` go on from a `get_state()`, and not from the first measure."""
        self._resumed = state


def check_length(pi: int, steps: float) -> None:
    """Refuse a check that training would never reach."""
    if whole_number("pi", pi) > steps:
        raise InputError(
            f"pi={pi} is more than the {steps} steps of training, so no check would run. Lower it."
        )


def _betas(baseline: Any, pi: int, is_on_probe: bool) -> list[float]:
    if isinstance(baseline, Baseline) and (baseline.pi, baseline.is_on_probe) != (pi, is_on_probe):
        raise InputError(
            f"The baseline was measured with pi={baseline.pi} and "
            f"{'a' if baseline.is_on_probe else 'no'} probe. Give SyllabusFitness the same."
        )
    given = np.ravel(baseline).tolist()
    if isinstance(baseline, Baseline):  # A ratio says nothing once the loss has reached 0.
        given = list(itertools.takewhile(lambda beta: beta > 0, given)) or given
    betas = [number_in("baseline (β)", beta, "(0, inf)") for beta in given]
    if not betas:
        raise InputError("baseline is empty. Give one β per stretch, from measure_baseline.")
    return betas
