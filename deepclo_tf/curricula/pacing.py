"""Pacing: start with the easiest examples, and let the rest in over time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from deepclo_tf.curricula.shuffle import Pool
from deepclo_tf.engine.curriculum import Draw, Lesson, Request, Setting, random_stream
from deepclo_tf.errors import InputError, number_in, one_of, whole_number
from deepclo_tf.scores.scores import source_name

# The fraction in use, from the starting fraction b and the progress u (Wu et al., 2021).
_SHAPES: dict[str, Callable[[float, float], float]] = {
    "linear": lambda b, u: b + (1 - b) * u,
    "quadratic": lambda b, u: b + (1 - b) * u**2,
    "root": lambda b, u: b + (1 - b) * math.sqrt(u),
    "step": lambda b, u: b + math.floor(u),
    "exponential": lambda b, u: b + (1 - b) * math.expm1(10 * u) / math.expm1(10),
    "logarithmic": lambda b, u: b + (1 - b) * (1 + 0.1 * math.log(u + math.exp(-10))),
}
FUNCTIONS = (*_SHAPES, "staircase")


class Pacing(Pool):
    """At each step, draw from the easiest fraction g of each class, and never less than a batch.

    Args:
        scores: how hard each example is, low meaning easy. Anything that `Scores` takes,
            "teacher" or a `Teacher`.
        function: linear, quadratic, root, step, exponential, logarithmic or staircase, or your
            own `function(step, steps)` returning g.
        start: g at step 0.
        until: the share of training after which all data is in.
        growth, every: the staircase multiplies g by `growth` every so many steps. By default it
            reaches 1 at `until`.
        cap: g never exceeds this. Below 1, it keeps the most suspect labels out for good.
        per_class: take the fraction of each class, rather than of all examples together.
        hard_first: reverse the order.

    >>> Pacing(function="quadratic", start=0.2, until=0.5).fraction(25, 100)
    0.4
    """

    def __init__(
        self,
        scores: Any = "entropy",
        *,
        function: str | Callable[[int, int], float] = "linear",
        start: float = 0.2,
        until: float = 0.5,
        growth: float = 1.5,
        every: int | None = None,
        cap: float = 1.0,
        per_class: bool = True,
        hard_first: bool = False,
    ) -> None:
        self.name = f"pacing:{source_name(scores)}"
        self._scores = scores
        self._function = (
            function if callable(function) else one_of("pacing function", function, FUNCTIONS)
        )
        self._start = number_in("start", start, "(0, 1]")
        self._until = number_in("until", until, "(0, inf)")
        self._growth = number_in("growth", growth, "(1, inf)")
        self._every = None if every is None else whole_number("every", every)
        self._cap = number_in("cap", cap, "(0, 1]")
        self._per_class, self._hard_first = per_class, hard_first

    def fraction(self, step: int, steps: int) -> float:
        """Return g at `step` of `steps`."""
        if callable(self._function):
            fraction = float(self._function(step, steps))
            if math.isnan(fraction):
                raise InputError(f"The pacing function returned NaN at step {step} of {steps}.")
        elif self._function == "staircase":
            stairs = max(1, math.ceil(math.log(1 / self._start, self._growth)))
            every = self._every or max(1, int(self._until * steps / stairs))
            fraction = self._start * self._growth ** min(step // every, stairs)
        else:
            fraction = _SHAPES[self._function](self._start, min(step / (self._until * steps), 1))
        return min(fraction, self._cap)

    def _begin(self, setting: Setting) -> None:
        super()._begin(setting)
        count = len(setting.examples)
        self.fraction(0, setting.steps)
        groups = setting.examples.classes if self._per_class else np.zeros(count, np.int32)
        sizes = self._class_sizes() if self._per_class else np.array([count])
        scores = setting.score(self._scores).values
        # Equal scores are split at random, since files often come sorted by class or source.
        lots = random_stream(setting.seed, "ties").random(count, np.float32)
        ranked = np.lexsort((lots, -scores if self._hard_first else scores, groups))
        # An example is in once g exceeds the share of its group that is easier than it.
        thresholds = np.concatenate([np.arange(size) / size for size in sizes])
        entry = np.argsort(thresholds, kind="stable")
        self._order, self._thresholds = ranked[entry], thresholds[entry]

    def _lesson(self, request: Request, draw: Draw) -> Lesson:
        fraction = self.fraction(request.step, self._setting.steps)
        pool = max(int(self._thresholds.searchsorted(fraction - 1e-12)), self._setting.batch_size)
        return Lesson(self._order[self._deck.deal(request.count, pool)])
