"""Pacing: start with the easiest examples, and let the rest in over time."""

import bisect
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from deepclo_tf.curricula.registry import register
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.view import View
from deepclo_tf.errors import InputError, number_in, one_of, whole_number
from deepclo_tf.scores.names import TEACHER_SCORES
from deepclo_tf.scores.scores import Scores, source_name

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
_OWN_RANKINGS = 10


@register(
    "pacing",
    variants=f"entropy, self, {', '.join(TEACHER_SCORES)}, transfer, random, or a file of scores",
    scores="scores",
    checks=("pacing:entropy", "pacing:self", "pacing:forgetting"),
)
class Pacing(Curriculum):
    """At each step, draw from the easiest fraction g of each class, and never less than a batch.

    Sources:

    - The six functions are from Wu, Dyer and Neyshabur, *When Do Curricula Work?*, 2021, read
      against google-research/understanding-curricula. They take equal numbers from each class and
      we take equal shares, which differs if classes do in size.
    - The staircase and "teacher" are from Hacohen and Weinshall, *On the Power of Curriculum
      Learning in Training Deep Networks*, 2019, read against GuyHacohen/curriculum_learning. Their
      schedule is `function="staircase", start=0.04, growth=1.9, every=100`.
    - "transfer" is from Weinshall, Cohen and Amir, *Curriculum Learning by Transfer Learning*,
      2018, read against the same code. That ranks by an SVM on Inception's features. We rank by the
      audit's classifier, which never saw the example that it scores.
    - "self" is from Kumar, Packer and Koller, *Self-Paced Learning for Latent Variable Models*,
      2010, read against its abstract. They anneal a weight that decides how many examples are in,
      and we set their share by the pacing function.

    Args:
        scores: how hard each example is, low meaning easy. Anything that `Scores` takes, such
            as a function of the inputs. Or "transfer", a `Teacher`, "teacher" or the name of any
            of a teacher's scores. Or "self", for the model's own losses (Kumar et al., 2010),
            taken anew after each tenth of the pacing.
        function: linear, quadratic, root, step, exponential, logarithmic or staircase, or your
            own `function(step, steps)` returning g.
        start: g at step 0.
        until: the share of training after which all data is in.
        growth, every: the staircase multiplies g by `growth` every so many steps. By default it
            reaches 1 at `until`.
        cap: g never exceeds this. Below 1, it keeps the most suspect labels out for good.
        per_class: where the examples have classes, take the fraction of each, rather than of all
            examples together.
        hard_first: reverse the order.

    >>> Pacing(function="quadratic", start=0.2, until=0.5).fraction(25, 100)
    0.4
    """

    lag = math.inf
    needs_ids = True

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
        self._is_self_paced = isinstance(scores, str) and scores.lower() == "self"
        self.name = f"pacing:{'self' if self._is_self_paced else source_name(scores)}"
        self._source = scores
        self._function = (
            function if callable(function) else one_of("pacing function", function, FUNCTIONS)
        )
        self._start = number_in("start", start, "(0, 1]")
        self._until = number_in("until", until, "(0, inf)")
        self._growth = number_in("growth", growth, "(1, inf)")
        self._every = None if every is None else whole_number("every", every)
        self._cap = number_in("cap", cap, "(0, 1]")
        self._per_class = per_class
        self._hard_first = hard_first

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

    def start(self, view: View) -> None:
        fraction = functools.partial(self.fraction, steps=view.steps)
        fraction(0)
        widest = min(fraction(view.steps - 1), 1)
        self.complete_from = bisect.bisect_left(range(view.steps), widest, key=fraction)
        self._groups = _classes(view, self.name) if self._per_class else None
        if self._is_self_paced:
            span = 1 if callable(self._function) or self._cap < 1 else min(self._until, 1)
            self.reviews = {
                int(span * view.steps * n / _OWN_RANKINGS) for n in range(_OWN_RANKINGS)
            }
            self._rank(view, np.zeros(len(view.examples)))
        else:
            self.scores = Scores.for_course(view, self._source)
            self._rank(view, self.scores.values)

    def review(self, view: View) -> None:
        if self.fraction(view.step, view.steps) < 1:
            self._rank(view, view.current_losses(np.arange(len(view.examples))))

    def _rank(self, view: View, values: np.ndarray) -> None:
        groups = np.zeros(len(values), np.int32) if self._groups is None else self._groups
        # Equal scores are split at random, since files often come sorted by class or source.
        ties = view.random("ties").random(len(values), np.float32)
        ranked = np.lexsort((ties, -values if self._hard_first else values, groups))
        # An example is in once g exceeds the share of its group that is easier than it.
        thresholds = np.concatenate([np.arange(size) / size for size in np.bincount(groups)])
        entry = np.argsort(thresholds, kind="stable")
        self._order, self._thresholds = ranked[entry], thresholds[entry]

    def pool(self, view: View) -> np.ndarray:
        size = self._thresholds.searchsorted(self.fraction(view.step, view.steps) - 1e-12)
        return self._order[: max(int(size), view.batch_size)]

    def get_state(self) -> State:
        return {"order": self._order} if self._is_self_paced else {}

    def set_state(self, state: State) -> None:
        self._order = state.get("order", self._order)


def _classes(view: View, name: str) -> np.ndarray | None:
    """Return the examples' classes, or None if their targets are something else."""
    if not view.examples.has_classes:
        return None
    classes = view.examples.require_classes(name)
    # Under a loss that is no cross-entropy, whole numbers with gaps between them are quantities.
    return classes if view.is_classifier or len(np.unique(classes)) > classes.max() else None
