"""The curriculum that chooses for itself."""

import copy
import dataclasses
import math

import numpy as np
import tensorflow as tf

from deepclo_tf.curricula.resolution import Resolution
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.view import View
from deepclo_tf.scores.probe import Probe, disagreement, is_clearly_worse

SMALL_IMAGES, WEIGHTING = "small images", "weighting"

_FEWEST_STEPS = 200
_SMALLEST_PROBE = 40
_SCALES = (0.5, 0.75, 1.0)
_SMALLEST_SIDE = 16
# A network needs several hundred steps to adapt to each size, a cost that no early trial can see.
_FEWEST_STEPS_TO_SHRINK = 2500
# Shares of training.
_SIZE_REVIEW = 0.1
_LABEL_REVIEWS = (0.2, 0.5)
_TRIAL = 0.02
_LONGEST_TRIAL = 500
# A young model's own mistakes explain this much disagreement with clean labels.
_OWN_MISTAKES = 0.05
# Disagreement above this share of what guessing would give says only that little was learnt.
_GUESSING = 0.75


@dataclasses.dataclass
class _Choices:
    in_use: list[str] = dataclasses.field(default_factory=list)
    wrong_share: float = 0.0
    is_probe_held: bool = True
    on_trial: str | None = None
    trial_ends: int = 0
    hits_without: np.ndarray | None = None
    explanation: list[str] = dataclasses.field(default_factory=list)


class Auto(Curriculum):
    """Use what suits the data and the model, check it on a probe, and otherwise shuffle.

    A long run starts on small images if the model takes any size. If many labels seem wrong, it
    gives less weight to those that the model finds implausible. Each aid is tried against training
    without it, and dropped if it does clearly worse. `course.explanation` says what it found.
    """

    lag = math.inf

    def start(self, view: View) -> None:
        view.examples.require_classes(self.name)
        self._classes, self._probe = view.num_classes, Probe(view)
        self._wrong_share = view.variable(0.0)
        self._adopt(_Choices())
        self._trial_steps = min(max(round(_TRIAL * view.steps), 10), _LONGEST_TRIAL)
        self._size_review = round(_SIZE_REVIEW * view.steps)
        self._label_reviews = [round(share * view.steps) for share in _LABEL_REVIEWS]
        if view.steps < _FEWEST_STEPS or len(self._probe.ids) < _SMALLEST_PROBE:
            self._choices.is_probe_held = False
            self._say(
                f"Shuffling: to judge anything else takes {_FEWEST_STEPS} steps, and enough "
                f"examples to hold out {_SMALLEST_PROBE}, a tenth of each class."
            )
        else:
            starts = [self._size_review, *self._label_reviews]
            self.reviews = {*starts, *(step + self._trial_steps for step in starts)}
            self._start_small(view)
        self.unused = () if SMALL_IMAGES in self._choices.in_use else ("scale",)

    def _start_small(self, view: View) -> None:
        if not view.examples.has_images:
            return
        side = min(view.image_size())
        scales = [max(scale, _SMALLEST_SIDE / side) for scale in _SCALES]
        if _SMALLEST_SIDE / side > _SCALES[1]:
            self._say(f"Full size throughout: images of {side} pixels are too small to shrink.")
        elif view.steps < _FEWEST_STEPS_TO_SHRINK:
            self._say(
                f"Full size throughout: in fewer than {_FEWEST_STEPS_TO_SHRINK:,} steps, adapting "
                "to each size can cost more than small images save."
            )
        elif not all(map(view.model_takes, scales)):
            self._say("Full size throughout: the model does not take smaller images.")
        else:
            self._sizes = Resolution(scales)
            self._sizes.start(view)
            self.complete_from = self._sizes.complete_from
            self._choices.in_use.append(SMALL_IMAGES)
            sides = ", ".join(str(round(scale * side)) for scale in scales)
            self._say(f"Small images first, for cheaper steps: {sides} pixels.")

    def pool(self, view: View) -> np.ndarray:
        order = self._probe.order
        return order[: len(order) - len(self._probe.ids) * self._choices.is_probe_held]

    def scale(self, view: View) -> float:
        return self._scale_at(view.step)

    def reweight(self, labels: tf.Tensor, log_probabilities: tf.Tensor) -> tf.Tensor:
        shares = tf.reduce_sum(labels * tf.exp(log_probabilities), axis=1)
        return trust(shares, self._wrong_share, self._classes)

    def _scale_at(self, step: int) -> float:
        return self._sizes.scale_at(step) if SMALL_IMAGES in self._choices.in_use else 1.0

    def review(self, view: View) -> None:
        choices, step = self._choices, view.step
        if not choices.is_probe_held:
            return
        if choices.on_trial and step == choices.trial_ends:
            self._end_trial(choices.on_trial, view)
        elif step == self._size_review and SMALL_IMAGES in choices.in_use:
            self._begin_trial(SMALL_IMAGES, view)
        elif step in self._label_reviews:
            self._review_labels(view)
        if step >= self._label_reviews[-1] and not choices.on_trial:
            choices.is_probe_held = False
        self._adopt(choices)

    def _review_labels(self, view: View) -> None:
        choices, probe = self._choices, self._probe
        logs = view.log_probabilities(probe.ids, scale=self._scale_at(view.step - 1))
        found = disagreement(logs, probe.labels)
        evidence = (
            f"Step {view.step:,}: {found.against} of the {found.surest} surest predictions on the "
            "probe contradict their label"
        )
        if found.rate > _GUESSING * (1 - 1 / self._classes):
            self._say(f"{evidence}, which is too near guessing to say whether labels are wrong.")
        elif found.exceeds(_OWN_MISTAKES):
            self._say(f"{evidence}, so up to {found.rate:.0%} of labels are wrong.")
            choices.wrong_share = found.rate
            if WEIGHTING not in choices.in_use:
                self._begin_trial(WEIGHTING, view)
        else:
            self._say(f"{evidence}, so the labels are trusted.")
            self._drop(WEIGHTING)
            choices.is_probe_held = False

    def _begin_trial(self, aid: str, view: View) -> None:
        """Find how the next steps go without the aid, undo them, and go on with it."""
        choices = self._choices
        choices.on_trial, choices.trial_ends = aid, view.step + self._trial_steps
        self._drop(aid)
        try:
            with view.trial(self._trial_steps):
                scale = self._scale_at(choices.trial_ends - 1)
                choices.hits_without = self._probe.hits(view, scale)
        finally:
            choices.in_use.append(aid)

    def _end_trial(self, aid: str, view: View) -> None:
        hits = self._probe.hits(view, self._scale_at(view.step - 1))
        without = self._choices.hits_without
        self._choices.on_trial = self._choices.hits_without = None
        if without is None:  # The trial was interrupted.
            return
        if is_unfit := is_clearly_worse(hits, without):
            self._drop(aid)
            # An aid that has done harm gets no second trial.
            self._choices.is_probe_held &= aid != WEIGHTING
        self._say(
            f"Step {view.step:,}: probe accuracy is {hits.mean():.1%} with {aid} and "
            f"{without.mean():.1%} without. {'Dropped' if is_unfit else 'Kept'}."
        )

    def _drop(self, aid: str) -> None:
        self._choices.in_use = [each for each in self._choices.in_use if each != aid]

    def _say(self, finding: str) -> None:
        self._choices.explanation.append(finding)

    def _adopt(self, choices: _Choices) -> None:
        self._choices, self.explanation = choices, choices.explanation
        self._wrong_share.assign(choices.wrong_share if WEIGHTING in choices.in_use else 0.0)

    def get_state(self) -> State:
        return {"choices": dataclasses.asdict(self._choices)}

    def set_state(self, state: State) -> None:
        self._adopt(_Choices(**copy.deepcopy(state["choices"])))


def trust(label_shares: tf.Tensor, rate: tf.Tensor, classes: int) -> tf.Tensor:
    """Return each example's weight, given the probability that the model gives its label.

    Let labels be swapped for any other class at this `rate`. The gradient of their likelihood
    (Patrini et al., 2017) is then that of cross-entropy with these weights.
    """
    by_accident = rate / (classes - 1)
    by_merit = (1 - rate - by_accident) * label_shares
    return tf.where(rate > 0, by_merit / (by_merit + by_accident), tf.ones_like(by_merit))
