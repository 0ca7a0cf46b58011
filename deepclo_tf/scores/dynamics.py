"""Scores from how a classifier learnt each example, and from where in it each is decided.

- `teacher` is the teacher's final loss on the example.
- `forgetting` is how often it went from right to wrong, and infinite if it was never right.
- `first_learnt` is the share of its presentations before it was right for good.
- `cumulative_accuracy` is the share of its presentations at which it was wrong.
- `el2n` is the distance ‖p − y‖₂ from the prediction to the label, after a tenth of training.
- `prediction_depth` is how far into the network one must go before a vote of the example's 30
  neighbours agrees with the model for good.
- `consistency` is 1 − the probability of its label, from a teacher that never saw it.

All but the first need a classifier. The next three are read from the training steps themselves, so
they cost nothing more, but they need several passes over the data. In a comparison, all but
`consistency` come from one teacher for each seed, and each arm is charged what it would have paid
alone.

Sources:

- `forgetting` is from Toneva et al., *An Empirical Study of Example Forgetting during Deep Neural
  Network Learning*, 2019, read against mtoneva/example_forgetting. They give an example that is
  never learnt the number of epochs, which leaves the same order, and can sum several runs.
- `first_learnt` is from Wu, Dyer and Neyshabur (2021), read against their recording of predictions
  and Toneva et al.'s `presentations_needed_to_learn`, which we divide by the number of
  presentations. It is not Toneva et al.'s `first_learned`, the first right answer.
- `el2n` is from Paul, Ganguli and Dziugaite, *Deep Learning on a Data Diet*, 2021, read against
  mansheej/data_diet. They advise a mean over ten runs or more, and we use one. They prune by it,
  and we pace.
- `prediction_depth` is from Baldock, Maennel and Neyshabur, *Deep Learning Through the Lens of
  Example Difficulty*, 2021, read against a published summary. We vote at eight depths at most,
  among 5,000 examples at most, on maps pooled to 4×4 or less. We use one model, and they 250.
- `consistency` and `cumulative_accuracy` are from Jiang et al., *Characterizing Structural
  Regularities of Labeled Data in Overparameterized Models*, 2021, read against the abstract and the
  README of pluskid/structural-regularity. Their score is the held-out accuracy over many subsets,
  1,800 in their example, and ours is one held-out probability. The formula of their proxy by speed
  of learning is unchecked.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from deepclo_tf.auditing.neighbours import nearest_among
from deepclo_tf.costs import Cost
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.view import View

_EARLY = 0.1  # The share of training after which EL2N is read.
_NEIGHBOURS = 30
_MOST_SUPPORT = 5000
_MOST_DEPTHS = 8
_GRID = 4  # A feature map is averaged down to this many cells a side.
_MOST_VALUES = 2048
_CHUNK = 1024


class Recorder(Curriculum):
    """Shuffles `ids`. If it `records`, it notes whether each step gets each example right."""

    name = "teacher"
    lag = math.inf
    needs_ids = True

    def __init__(self, ids: np.ndarray, *, records: bool) -> None:
        self._ids, self.unused = ids, () if records else ("observe",)

    def start(self, view: View) -> None:
        count = 0 if self.unused else len(view.examples)
        self.reviews = [] if self.unused else [math.ceil(_EARLY * view.steps)]
        self._seen, self._right, self._streak, self._forgotten = np.zeros((4, count), np.int32)
        self._el2n, self._el2n_seconds = np.zeros(count), 0.0

    def pool(self, view: View) -> np.ndarray:
        return self._ids

    def observe(self, view: View, ids: np.ndarray, log_probabilities: np.ndarray | None) -> None:
        is_right = np.argmax(np.asarray(log_probabilities), axis=1) == view.examples.classes[ids]
        self._forgotten[ids] += (self._streak[ids] > 0) & ~is_right
        self._streak[ids] = (self._streak[ids] + 1) * is_right
        self._right[ids] += is_right
        self._seen[ids] += 1

    def review(self, view: View) -> None:
        cost = Cost()
        with cost.timed():
            for ids in view.examples.chunks(self._ids):
                errors = np.exp(view.log_probabilities(ids))
                errors[np.arange(len(ids)), view.examples.classes[ids]] -= 1
                self._el2n[ids] = np.linalg.norm(errors, axis=1)
        self._el2n_seconds = cost.seconds

    def scores_so_far(self) -> dict[str, np.ndarray]:
        """Return each recorded score. Without a pass over all examples, there is only EL2N."""
        if self.unused or not (seen := self._seen).all():
            return {} if self.unused else {"el2n": self._el2n}
        return {
            "forgetting": np.where(self._right > 0, self._forgotten, np.inf),
            "first_learnt": 1 - self._streak / seen,
            "cumulative_accuracy": 1 - self._right / seen,
            "el2n": self._el2n,
        }

    @property
    def el2n_cost(self) -> Cost:
        return Cost(0, len(self._el2n), self._el2n_seconds)

    def get_state(self) -> State:
        return {key: value for key, value in super().get_state().items() if key != "_ids"}


def prediction_depth(view: View) -> np.ndarray:
    """Return the share of depths up to the last whose vote differs from the model's prediction.

    The vote is of 30 neighbours, among at most 5,000 other examples. It is taken in the inputs, in
    up to six layers' outputs and in the model's (Baldock, Maennel and Neyshabur, 2021).
    """
    count, labels = len(view.examples), view.examples.classes
    widths: list[int] = []

    def summary(tensors: list[Any]) -> tf.Tensor:
        usable = [t for t in tf.nest.flatten(tensors) if tf.is_tensor(t) and t.dtype != tf.string]
        places = np.unique(np.linspace(0, len(usable) - 1, _MOST_DEPTHS).round().astype(int))
        rows = [_as_row(usable[place]) for place in places]
        widths[:] = [row.shape[1] for row in rows]
        return tf.concat(rows, axis=1)

    def embedded(ids: np.ndarray) -> list[np.ndarray]:
        return np.split(view.activations(ids, summary), np.cumsum(widths)[:-1], axis=1)

    support = np.sort(view.random("support").permutation(count)[:_MOST_SUPPORT])
    known, k = embedded(support), min(_NEIGHBOURS, len(support) - 1)
    known = [points.astype(np.float32) for points in known]
    depths, votes_of = np.empty(count), np.eye(view.num_classes, dtype=np.int8)[labels[support]]
    for ids in view.examples.chunks(np.arange(count), _CHUNK):
        predicted, agreeing = view.log_probabilities(ids).argmax(axis=1), np.zeros(len(ids))
        for points, theirs in zip(embedded(ids), known, strict=True):
            nearest, _ = nearest_among(
                points.astype(np.float32), theirs, k, ids[:, None] == support
            )
            votes = votes_of[nearest].sum(axis=1)
            agreeing = (agreeing + 1) * (votes.argmax(axis=1) == predicted)
        depths[ids] = 1 - agreeing / len(known)
    return depths


def _as_row(outputs: tf.Tensor) -> tf.Tensor:
    values = tf.cast(outputs, tf.float32)
    if values.shape.rank == 4:
        side = min(_GRID, max(1, math.isqrt(_MOST_VALUES // values.shape[-1])))
        values = tf.image.resize(values, (side, side), "area")
    elif values.shape.rank > 2:
        values = tf.reduce_mean(values, axis=list(range(1, values.shape.rank - 1)))
    return tf.reshape(values, [-1, values.shape[1:].num_elements()])
