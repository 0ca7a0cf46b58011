"""The curriculum that chooses for itself."""

import copy
import dataclasses
import math

import numpy as np
import tensorflow as tf

from deepclo_tf._compat.versions import schedule_of
from deepclo_tf.auditing.anchors import Anchors
from deepclo_tf.curricula.registry import register
from deepclo_tf.curricula.relabel import Relabel
from deepclo_tf.curricula.resolution import for_step, full_size_from, usable_scales
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.holdout import Holdout, is_clearly_worse
from deepclo_tf.engine.task.predictions import MOST_TABLE_CLASSES, through_table
from deepclo_tf.engine.view import View
from deepclo_tf.errors import InputError
from deepclo_tf.models.marks import pretrained_layers

_FEWEST_STEPS = 200
_FEWEST_HELD_OUT = 40
_SCALES = (0.5, 0.75, 1.0)
_MOST_DETAIL_LOST = 0.075
# A network needs several hundred steps to adapt to each size, a cost that no early trial can see.
_FEWEST_STEPS_TO_SHRINK = 2500
# What small images pay for: one more batch in so many steps.
_STEPS_PER_EXTRA_BATCH = 5
# Shares of training.
_SIZE_REVIEW = 0.05
_LABEL_REVIEWS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8)
_LAST_TO_START = 3  # Later reviews only refine a table that is in use.
_TRIAL = 0.02
_LONGEST_TRIAL = 500
# A fair model's own mistakes explain this much disagreement with clean labels.
_OWN_MISTAKES = 0.07
# A weak model's mistakes go on falling from one review to the next. Wrong labels stay.
_LEVELLED_OFF = 0.85
# Disagreement above this share of what guessing would give says only that little was learnt.
_GUESSING = 0.75


@dataclasses.dataclass
class _Choices:
    scales: list[float] = dataclasses.field(default_factory=lambda: [1.0])
    adds_batches: bool = False
    is_probe_held: bool = False  # Whether examples are held out. Checkpoints store this name.
    doubts_labels: bool = False
    disagreement: float = math.inf
    table: np.ndarray | None = None
    log_prior: np.ndarray | None = None
    hits_at_full_size: np.ndarray | None = None
    explanation: list[str] = dataclasses.field(default_factory=list)


@register("auto")
class Auto(Curriculum):
    """Spend shuffling's time on what suits the data. `course.explanation` says what it found.

    A long run of a new model starts on small images, unless they lose detail, and trains a fifth
    more batches in the time saved. If held-out labels show a noise table T, the loss is that of
    pT in place of the model's probabilities p (Patrini et al., 2017).

    The held-out examples are a tenth of each class, and at most 5,000. They rejoin training as soon
    as the labels are found sound. If that stays unknown they rejoin halfway, and if a noise table
    is in use, after 80% of training. With under 200 steps or under 40 held-out examples, neither
    aid is used.

    Small images need 2,500 steps, and shrinking may lose at most 7.5% of the images' variance. A
    trial trains 2% of the steps at the full size, undoes them, and trains as many on small images.
    Those are given up if the odds of a right answer on held-out examples were 1.5 times better at
    the full size, and by more than chance.

    The noise table is counted from the tenth of the held-out examples that the model puts most
    surely in each class, after 10% and 20% of training and then after each further 15%. A weak
    model contradicts right labels too, but less at each look. So the table is used only once the
    model has seen every example, and the disagreement has levelled off clearly above 7%. It needs a
    cross-entropy loss and at most 4,096 classes.

    Sources: *Making Deep Neural Networks Robust to Label Noise: A Loss Correction Approach*, read
    against the loss in giorgiop/loss-correction. The loss is their forward correction, and the
    table is our own estimate. Balancing is from *Long-Tail Learning via Logit Adjustment*, at the
    default τ = 1 of `logit_adjustment` in google-research/google-research.

    Args:
        balanced: aim at balanced accuracy, by logit adjustment (Menon et al., 2021). It
            makes up only for the imbalance that sample and class weights leave.
        backbone: judge the labels by this pretrained network, as `Relabel` does. Without one,
            nothing is downloaded.
        extra_batches: with False, the time that small images save is not spent.
        pretrained: a pretrained model keeps the full size. By default, as in `Fast`, only weights
            that `clo.models` loaded count.
    """

    lag = math.inf
    needs_ids = True

    def __init__(
        self,
        *,
        balanced: bool = False,
        backbone: str | None = None,
        extra_batches: bool = True,
        pretrained: bool | None = None,
    ) -> None:
        self._is_balanced = balanced
        self._may_add_batches = extra_batches
        self._pretrained = pretrained
        self._relabel = None if backbone is None else Relabel(backbone=backbone)

    def start(self, view: View) -> None:
        labels = view.examples.require_classes(self.name)
        self._steps = view.steps
        self._classes = view.num_classes
        self._holdout = Holdout(view)
        self._has_table = view.is_adjustable and self._classes <= MOST_TABLE_CLASSES
        self._eye = np.eye(self._classes * self._has_table, dtype=np.float32)
        self._table = view.variable(self._eye)
        self._choices = _Choices()
        self._log_prior = view.variable(np.zeros(self._classes, np.float32))
        self._usable = [1.0]
        if self._relabel:
            self._relabel = copy.copy(self._relabel)
            self._relabel.start(view)
            self._say(*self._relabel.explanation)
            labels = self._relabel.targets(view, np.arange(len(labels))).argmax(axis=1)
        self._labels = labels
        if self._is_balanced:
            self._start_balancing(view)
        if view.steps < _FEWEST_STEPS or len(self._holdout.ids) < _FEWEST_HELD_OUT:
            self._say(
                f"Shuffling: to judge anything else takes {_FEWEST_STEPS} steps, and enough "
                f"examples to hold out {_FEWEST_HELD_OUT}, a tenth of each class."
            )
        else:
            self._plan_reviews(view)
        choices = self._choices
        needed = {
            "targets": self._relabel,
            "scale": self._usable != [1],
            "batches": self._usable != [1],
            "adjust": self._is_balanced or choices.doubts_labels,
        }
        self.unused = [method for method, is_needed in needed.items() if not is_needed]
        self._adopt(choices)

    def _start_balancing(self, view: View) -> None:
        if not view.is_adjustable:
            raise InputError("Auto(balanced=True) needs a cross-entropy. Use class_weight instead.")
        sizes = np.bincount(self._labels, minlength=self._classes).clip(min=1)
        self._say(f"Balancing classes of {sizes.min():,} to {sizes.max():,} examples.")
        self._weigh_classes(view)
        self.reviews = {0}  # Only then is a `class_weight` that was given to `fit` known.

    def _weigh_classes(self, view: View) -> None:
        pieces = view.examples.chunks(np.arange(len(self._labels)))
        weights = np.concatenate([view.weights(ids) for ids in pieces])
        totals = np.bincount(self._labels, weights, self._classes)
        totals = np.where(totals > 0, totals, weights.mean() or 1)
        self._choices.log_prior = np.log(totals / totals.sum(), dtype=np.float32)

    def _plan_reviews(self, view: View) -> None:
        choices = self._choices
        self._usable, why = self._scales(view)
        is_pretrained = self._pretrained
        if is_pretrained is None:
            is_pretrained = bool(pretrained_layers(view.model))
        # `_usable` stays as it is, since a saved state may have chosen otherwise.
        if self._usable != [1] and is_pretrained:
            why = "Full size throughout: the model is pretrained."
        else:
            choices.scales = self._usable
        choices.adds_batches = choices.scales != [1] and self._may_add_batches
        choices.doubts_labels = self._has_table and not self._relabel
        if choices.adds_batches:
            why += " The time saved goes into a fifth more batches."
        self._say(why)
        self._label_reviews = [round(share * view.steps) for share in _LABEL_REVIEWS]
        self._trial_begins = round(_SIZE_REVIEW * view.steps)
        self._trial_ends = self._trial_begins + int(np.clip(_TRIAL * view.steps, 9, _LONGEST_TRIAL))
        self.reviews = {*self.reviews, self._trial_begins, self._trial_ends, *self._label_reviews}
        choices.is_probe_held = choices.doubts_labels or choices.scales != [1]

    def _scales(self, view: View) -> tuple[list[float], str]:
        if view.steps < _FEWEST_STEPS_TO_SHRINK:
            why = (
                f"in under {_FEWEST_STEPS_TO_SHRINK:,} steps, small images cost more than they save"
            )
        elif self._may_add_batches and schedule_of(view.model.optimizer):
            why = "more batches would outrun the optimizer's schedule. Give it as learning_rate="
        else:
            return usable_scales(view, _SCALES, _MOST_DETAIL_LOST)
        return [1.0], f"Full size throughout: {why}."

    def pool(self, view: View) -> np.ndarray:
        order = self._holdout.order
        return order[: len(order) - len(self._holdout.ids) * self._choices.is_probe_held]

    def batches(self, view: View) -> int:
        is_due = (view.step + 1) % _STEPS_PER_EXTRA_BATCH == 0
        return 1 + (is_due and self._choices.adds_batches and self._choices.scales != [1])

    def scale(self, view: View) -> float:
        return for_step(self._choices.scales, view.step, view.steps)

    def targets(self, view: View, ids: np.ndarray) -> np.ndarray | None:
        return self._relabel.targets(view, ids) if self._relabel else None

    def adjust(self, log_probabilities: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        logs = tf.nn.log_softmax(log_probabilities + self._log_prior)
        return through_table(self._table, logs) if self._has_table else logs

    def review(self, view: View) -> None:
        choices = self._choices
        if view.step == 0:
            self._weigh_classes(view)
            self._adopt(choices)
            return
        if view.step == self._trial_begins and choices.scales != [1]:
            self._try_full_size(view)
        elif view.step == self._trial_ends and choices.hits_at_full_size is not None:
            self._judge_small_images(view, choices.hits_at_full_size)
        elif view.step in self._label_reviews and choices.doubts_labels:
            self._judge_labels(view)
        last = self._label_reviews[_LAST_TO_START if choices.table is None else -1]
        choices.doubts_labels &= view.step < last
        choices.is_probe_held &= choices.doubts_labels or view.step < self._trial_ends
        self._adopt(choices)

    def _try_full_size(self, view: View) -> None:
        choices = self._choices
        scales, choices.scales = choices.scales, [1.0]
        try:
            with view.trial(self._trial_ends - view.step):
                choices.hits_at_full_size = self._holdout.hits(view, 1.0)
        finally:
            choices.scales = scales

    def _judge_small_images(self, view: View, rival: np.ndarray) -> None:
        hits = self._holdout.hits(view, for_step(self._choices.scales, view.step - 1, view.steps))
        self._choices.hits_at_full_size = None
        if is_unfit := is_clearly_worse(hits, rival):
            self._choices.scales = [1.0]
        self._say(
            f"Step {view.step:,}: held-out accuracy is {hits.mean():.1%} with small images and "
            f"{rival.mean():.1%} without. {'Dropped' if is_unfit else 'Kept'}."
        )

    def _judge_labels(self, view: View) -> None:
        choices, holdout = self._choices, self._holdout
        scale = for_step(choices.scales, view.step - 1, view.steps)
        logs = view.log_probabilities(holdout.ids, scale=scale)
        found = Anchors.among(logs, holdout.labels)
        earlier, choices.disagreement = choices.disagreement, found.rate
        shares = np.bincount(holdout.labels) / len(holdout.labels)
        has_seen_all = view.step * view.batch_size >= len(view.examples)
        if not found.exceed(_OWN_MISTAKES):
            choices.table, choices.doubts_labels = None, False
            verdict = "so the labels are trusted"
        elif found.rate > _GUESSING * (1 - np.sum(shares**2)):
            verdict = "which is too near guessing to say whether labels are wrong"
        elif choices.table is None and not (has_seen_all and found.rate > _LEVELLED_OFF * earlier):
            verdict = "but the model is still too weak to say whether labels are wrong"
        else:
            choices.table = found.table(self._classes).astype(np.float32)
            verdict = "so the loss allows for that many wrong labels"
        self._say(
            f"Step {view.step:,}: {found.rate:.0%} of the {len(found.labels)} surest predictions "
            f"on held-out examples contradict their label, {verdict}."
        )

    def _say(self, *findings: str) -> None:
        self._choices.explanation += findings

    def _adopt(self, choices: _Choices) -> None:
        self._choices = choices
        self.explanation = choices.explanation
        self.complete_from = full_size_from(choices.scales, self._steps)
        self._table.assign(self._eye if choices.table is None else choices.table)
        if choices.log_prior is not None:
            self._log_prior.assign(choices.log_prior)

    def get_state(self) -> State:
        return {"choices": dataclasses.asdict(self._choices), "classes": len(self._eye)}

    def set_state(self, state: State) -> None:
        self._adopt(_Choices(**copy.deepcopy(state["choices"])))
