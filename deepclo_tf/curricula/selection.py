"""Selection: look at more examples than a step needs, and train on the most useful."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from deepclo_tf.curricula.registry import register
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.view import View
from deepclo_tf.errors import InputError, number_in, one_of, whole_number
from deepclo_tf.scores.functions import ScoreFunction
from deepclo_tf.scores.scores import Scores
from deepclo_tf.scores.teacher import Teacher

RULES = ("loss", "backprop", "learnable", "stale", "random")
_HISTORY = 1024  # The latest losses, among which selective backprop ranks a new one.


@register(
    "select",
    variants=", ".join(RULES),
    scores="teacher",
    checks=(
        "select:stale",
        "select:loss,candidates=2",
        "select:backprop,power=1",
        "select:learnable,candidates=2",
    ),
)
class Selection(Curriculum):
    """Look at more examples than a batch holds, and train on those that a rule keeps.

    - "learnable" keeps the highest current loss minus a teacher's. This is RHO-LOSS (Mindermann et
      al., 2022).
    - "backprop" keeps each example with the chance p ** `power`, where p is the share of the last
      1,024 losses that lie below its current loss. The first pass over the data keeps all. This is
      selective backprop (Jiang et al., 2019).
    - "loss" keeps the highest current losses outright, which is harsher.
    - "stale" needs no forward pass. It skips examples whose last training loss was below the mean,
      and reweights those of them that it keeps. This is InfoBatch (Qin et al., 2024).
    - "random" keeps any, as a control.

    Examples whose sample or class weight is 0 are kept last.

    Sources:

    - RHO-LOSS is from *Prioritized Training on Points that are Learnable, Worth Learning, and Not
      Yet Learnt*, read against OATML/RHO-Loss, which also has "loss" as a baseline. Our teachers
      are their variant with two halves, but end at their last step, not at their best validation
      loss. They score augmented images in training mode, and we plain ones in inference mode.
    - Selective backprop is from *Accelerating Deep Learning by Focusing on the Biggest Losers*,
      read against angelajiang/SelectiveBackprop. We drop examples that are kept beyond a full
      batch, count equal losses as half below each other, and score without augmentation.
    - InfoBatch is from *InfoBatch: Lossless Training Speed Up by Unbiased Dynamic Data Pruning*,
      read against NUS-HPC-AI-Lab/InfoBatch. We decide at each draw, and they once an epoch. They
      shorten the run by what they skip and we keep its steps, so give it fewer to save time.

    Args:
        rule: one of these, or a function whose highest values are kept. It takes the candidates'
            inputs, or any of their current `losses`, `labels` and `ids`, by those names.
        candidates: batches drawn for each one kept. The authors of RHO-LOSS draw 10. Not for
            "backprop" or "stale".
        teacher: for "learnable": a `Teacher`, a trained model, an `Audit`, "transfer", or losses
            as `Scores` takes them. It should not have trained on the examples that it scores. By
            default, two teachers each train on half of the examples for half of the course's
            steps, and score the other half.
        skip: for "stale", the chance of skipping a well-learnt example.
        until: for "stale", the share of training after which nothing is skipped.
        power: for "backprop". About one example in `power` + 1 is kept.

    >>> def middling(losses):
    ...     return -abs(losses - np.median(losses))
    >>> Selection(middling).name
    'select:middling'
    """

    def __init__(
        self,
        rule: str | Callable[..., Any] = "learnable",
        *,
        candidates: int = 4,
        teacher: Any = None,
        skip: float = 0.5,
        until: float = 0.875,
        power: float = 3.0,
    ) -> None:
        if rule == "hardness":
            raise InputError("select:hardness has options of its own. Use clo.Hardness().")
        self._function = ScoreFunction(rule) if callable(rule) else None
        self._rule = None if self._function else one_of("selection rule", rule, RULES)
        self.name = f"select:{self._function.name if self._function else self._rule}"
        if teacher is not None and self._rule != "learnable":
            raise InputError(f"{self.name} uses no teacher. Use the rule 'learnable', or omit it.")
        self._teacher = "teacher" if teacher is None and self._rule == "learnable" else teacher
        self._candidates = whole_number("candidates", candidates, most=64)
        self._skip = number_in("skip", skip, "[0, 1)")
        self._until = number_in("until", until, "[0, 1]")
        self._power = number_in("power", power, "[0, 9]")
        self.unused = () if self._rule == "stale" else ("weights",)
        takes_losses = self._function is not None and "losses" in self._function.takes
        if takes_losses or self._rule in ("loss", "backprop", "learnable"):
            self.lag = 0

    @property
    def needs_ids(self) -> bool:  # type: ignore[override]
        if self._function:
            return "ids" in self._function.takes
        return self._rule in ("learnable", "stale")

    def start(self, view: View) -> None:
        self._history = np.empty(0, np.float32)
        if self._rule == "learnable":
            teacher = self._teacher
            if isinstance(teacher, str) and teacher == "teacher":
                teacher = Teacher(steps=math.ceil(view.steps / 2), folds=2)
            self.scores = Scores.for_course(view, teacher)

    def sample(self, view: View) -> np.ndarray:
        if self._rule == "stale":
            return self._without_well_learnt(view)
        if self._rule == "backprop":
            return self._by_percentile(view)
        ids = view.draw(view.batch_size * self._candidates)
        # Candidates can span two passes, and so hold an example twice. Repeats come last.
        is_repeat = np.ones(len(ids), bool)
        is_repeat[np.unique(ids, return_index=True)[1]] = False
        ranked = np.lexsort((-self._merit(view, ids), is_repeat, _are_weightless(view, ids)))
        return ids[np.sort(ranked[: view.batch_size])]

    def weights(self, view: View, ids: np.ndarray) -> np.ndarray:
        return np.where(self._are_skippable(view, ids), 1 / (1 - self._skip), 1)

    def _merit(self, view: View, ids: np.ndarray) -> np.ndarray:
        if self._function:
            return self._function(view.examples, ids, view.current_losses)
        if self._rule == "random":
            return view.rng.random(len(ids))
        return view.current_losses(ids) - (0 if self.scores is None else self.scores.values[ids])

    def _by_percentile(self, view: View) -> np.ndarray:
        if view.step < (view.pass_steps or 0):
            return view.draw(view.batch_size)
        kept: list[int] = []
        while len(kept) < view.batch_size:
            ids = view.draw(view.batch_size)
            losses = view.current_losses(ids).astype(np.float32)
            losses[_are_weightless(view, ids)] = 0
            self._history = np.concatenate([self._history, losses])[-max(_HISTORY, len(ids)) :]
            # Equal losses count as half below, or a model that fits every example would keep none.
            ranked = np.sort(self._history)
            below = (ranked.searchsorted(losses) + ranked.searchsorted(losses, "right") - 1) / 2
            kept.extend(ids[view.rng.random(len(ids)) < (below / len(ranked)) ** self._power])
        return np.array(kept[: view.batch_size])

    def _without_well_learnt(self, view: View) -> np.ndarray:
        kept, missing = [], view.batch_size
        while missing:
            ids = view.draw(missing)
            kept.append(
                ids[~self._are_skippable(view, ids) | (view.rng.random(missing) >= self._skip)]
            )
            missing -= len(kept[-1])
        return np.concatenate(kept)

    def _are_skippable(self, view: View, ids: np.ndarray) -> np.ndarray:
        return (view.losses[ids] < view.mean_loss) & (view.step < self._until * view.steps)

    def get_state(self) -> State:
        return {"_history": self._history} if self._rule == "backprop" else {}


def _are_weightless(view: View, ids: np.ndarray) -> np.ndarray:
    """The model never learns these, so by their losses they would fill every batch."""
    return view.weights(ids) == 0
