"""The curriculum that chooses for itself."""

import copy
import dataclasses

import numpy as np

from deepclo_tf.curricula.probe import Probe, is_clearly_worse
from deepclo_tf.curricula.resolution import Resolution
from deepclo_tf.curricula.shuffle import Pool
from deepclo_tf.engine.curriculum import Detour, Draw, Lesson, Request, Setting, State
from deepclo_tf.errors import InputError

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


class Auto(Pool):
    """Use what suits the data and the model, check it on a probe, and otherwise shuffle.

    A long run starts on small images if the model takes any size. If many labels seem wrong, it
    gives less weight to those that the model finds implausible. Each aid is tried against training
    without it, and dropped if it does clearly worse. `course.explanation` says what it found.
    """

    name = "auto"
    _needs = frozenset({"model", "reviews"})

    def _begin(self, setting: Setting) -> None:
        super()._begin(setting)
        setting.learner.check()
        self._probe, self._choices = Probe(setting), _Choices()
        self._trial_steps = min(max(round(_TRIAL * setting.steps), 10), _LONGEST_TRIAL)
        self._label_reviews = [round(share * setting.steps) for share in _LABEL_REVIEWS]
        if setting.steps < _FEWEST_STEPS or len(self._probe.ids) < _SMALLEST_PROBE:
            self._choices.is_probe_held = False
            self._say(
                f"Shuffling: to judge anything else takes {_FEWEST_STEPS} steps, and enough "
                f"examples to hold out {_SMALLEST_PROBE}, a tenth of each class."
            )
        else:
            self._start_small()

    def _start_small(self) -> None:
        side = min(self._setting.learner.inputs(np.arange(1)).shape[1:3])
        if _SMALLEST_SIDE / side > _SCALES[1]:
            self._say(f"Full size throughout: images of {side} pixels are too small to shrink.")
            return
        if self._setting.steps < _FEWEST_STEPS_TO_SHRINK:
            self._say(
                f"Full size throughout: in fewer than {_FEWEST_STEPS_TO_SHRINK:,} steps, adapting "
                "to each size can cost more than small images save."
            )
            return
        self._sizes = Resolution([max(scale, _SMALLEST_SIDE / side) for scale in _SCALES])
        try:
            self._sizes._begin(self._setting)
        except InputError:
            self._say("Full size throughout: the model does not take smaller images.")
            return
        self._needs |= {"resize"}
        self._full_size_from = self._sizes._full_size_from
        self._choices.in_use.append(SMALL_IMAGES)
        sides = ", ".join(str(round(scale * side)) for scale in self._sizes._scales)
        self._say(f"Small images first, for cheaper steps: {sides} pixels.")

    def _lesson(self, request: Request, draw: Draw) -> Lesson:
        choices, order = self._choices, self._probe.order
        pool = len(order) - len(self._probe.ids) * choices.is_probe_held
        return Lesson(
            order[self._deck.deal(request.count, pool)],
            scale=self._scale_at(request.step),
            wrong_share=choices.wrong_share if WEIGHTING in choices.in_use else None,
        )

    def _scale_at(self, step: int) -> float:
        return self._sizes._scale_at(step) if SMALL_IMAGES in self._choices.in_use else 1.0

    def _review(self, step: int, detour: Detour) -> None:
        choices = self._choices
        if not choices.is_probe_held:
            return
        if choices.on_trial and step == choices.trial_ends:
            self._end_trial(choices.on_trial, step)
        elif step == round(_SIZE_REVIEW * self._setting.steps) and SMALL_IMAGES in choices.in_use:
            self._begin_trial(SMALL_IMAGES, step, detour)
        elif step in self._label_reviews:
            self._review_labels(step, detour)
        if step >= self._label_reviews[-1] and not choices.on_trial:
            choices.is_probe_held = False

    def _review_labels(self, step: int, detour: Detour) -> None:
        choices, found = self._choices, self._probe.disagreement(self._scale_at(step - 1))
        evidence = (
            f"Step {step:,}: {found.against} of the {found.surest} surest predictions on the probe "
            "contradict their label"
        )
        if found.rate > _GUESSING * (1 - 1 / self._setting.learner.classes):
            self._say(f"{evidence}, which is too near guessing to say whether labels are wrong.")
        elif found.exceeds(_OWN_MISTAKES):
            self._say(f"{evidence}, so up to {found.rate:.0%} of labels are wrong.")
            choices.wrong_share = found.rate
            if WEIGHTING not in choices.in_use:
                self._begin_trial(WEIGHTING, step, detour)
        else:
            self._say(f"{evidence}, so the labels are trusted.")
            self._drop(WEIGHTING)
            choices.is_probe_held = False

    def _begin_trial(self, aid: str, step: int, detour: Detour) -> None:
        """Find how the next steps go without the aid, undo them, and go on with it."""
        choices = self._choices
        choices.on_trial, choices.trial_ends = aid, step + self._trial_steps
        self._drop(aid)
        try:
            with detour(self._trial_steps):
                choices.hits_without = self._probe.hits(self._scale_at(choices.trial_ends - 1))
        finally:
            choices.in_use.append(aid)

    def _end_trial(self, aid: str, step: int) -> None:
        hits, without = self._probe.hits(self._scale_at(step - 1)), self._choices.hits_without
        self._choices.on_trial = self._choices.hits_without = None
        if without is None:  # The detour was interrupted.
            return
        if is_unfit := is_clearly_worse(hits, without):
            self._drop(aid)
            # An aid that has done harm gets no second trial.
            self._choices.is_probe_held &= aid != WEIGHTING
        self._say(
            f"Step {step:,}: probe accuracy is {hits.mean():.1%} with {aid} and "
            f"{without.mean():.1%} without. {'Dropped' if is_unfit else 'Kept'}."
        )

    def _drop(self, aid: str) -> None:
        self._choices.in_use = [each for each in self._choices.in_use if each != aid]

    def _say(self, finding: str) -> None:
        self._choices.explanation.append(finding)

    def _explanation(self) -> list[str]:
        return list(self._choices.explanation)

    def _get_state(self) -> State:
        return super()._get_state() | {"choices": dataclasses.asdict(self._choices)}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._choices = _Choices(**copy.deepcopy(state["choices"]))
