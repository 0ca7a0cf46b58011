"""A curriculum at work in `model.fit`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf._compat import distribution, versions
from deepclo_tf.costs import PURPOSES, Cost
from deepclo_tf.curricula import feed
from deepclo_tf.curricula.score_book import ScoreBook
from deepclo_tf.curricula.shuffle import Shuffle, completed
from deepclo_tf.curricula.stages import Stages
from deepclo_tf.curricula.train_step import TappedStep
from deepclo_tf.engine.curriculum import Curriculum, Lesson, Setting, State, needs_of
from deepclo_tf.engine.examples import Examples
from deepclo_tf.engine.learner import Learner, LossRecord
from deepclo_tf.engine.planner import Planner
from deepclo_tf.engine.trial import Snapshot, check_compiled, training_variables
from deepclo_tf.errors import InputError, whole_number
from deepclo_tf.scores.scores import Scores

STATE_VERSION = 1
# Batches that may be looked at outside fit before a missing callback is assumed.
_PREVIEW = 16
_IN_THE_LOOP = frozenset({"model", "losses", "mask"})


class Course(keras.callbacks.Callback):
    """An endless, seeded stream of batches chosen by a curriculum, and the callback that drives it.

        course = Course(model, Examples(x, y), Pacing("entropy"), steps=2000, batch_size=64)
        model.fit(course.dataset(), epochs=10, steps_per_epoch=200, callbacks=[course])

    Creating it checks the set-up, computes scores and trains any teacher. A later `fit` goes on
    from the step at which the last one ended.

    Args:
        model: your compiled classifier. It stays a plain model.
        curriculum: `Auto`, or `Pacing`, `LocalToGlobal`, `Selection`, `Resolution` or a sum of
            those. With None, the examples are shuffled.
        steps: the length of training, by which the curriculum paces itself.
        backups: curricula for `SyllabusFitness` to try in turn, before it falls back to shuffling.
        augment: TensorFlow ops on a batch of images, run after the choice of examples and before
            `preprocess`. If it has a required parameter `seed`, it gets a new one for each batch.
        learning_rate: `learning_rate(step, steps)`, set before each step. Both count from the
            start of the stage, so a schedule is stretched over each stage of `LocalToGlobal`.

    Attributes:
        steps: the length of the whole course.
        costs: a `Cost` for each of training, scoring, teacher, baseline and discarded.
    """

    def __init__(
        self,
        model: keras.Model,
        examples: Examples,
        curriculum: Curriculum | None = None,
        *,
        steps: int,
        batch_size: int = 32,
        backups: Sequence[Curriculum] = (),
        augment: feed.Augment | None = None,
        learning_rate: Callable[[int, int], float] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_compiled(model)
        if not isinstance(examples, Examples):
            raise InputError(
                f"Expected Examples(images, labels); received {type(examples).__name__}."
            )
        self.costs = {purpose: Cost() for purpose in PURPOSES}
        self._augment, self._learning_rate = augment, learning_rate
        self._optimizer = model.optimizer
        self._scores = ScoreBook(self.costs, self._train_teacher)
        batch_size = whole_number("batch_size", batch_size, most=len(examples))
        distribution.check_batch_size(model, batch_size)
        self._setting = Setting(
            examples,
            whole_number("steps", steps),
            batch_size,
            whole_number("seed", seed, least=0),
            Learner(model, examples, self.costs["scoring"], chunk=max(4 * batch_size, 64)),
            LossRecord(len(examples)),
            lambda source: self._scores.look_up(source, self._setting),
        )
        curricula = [completed(each) for each in (curriculum or Shuffle(), *backups, Shuffle())]
        self._needs = needs_of(curricula)
        if backups:
            self._check_replaceable()
        if learning_rate is not None and versions.has_schedule(model.optimizer):
            raise InputError(
                "The optimizer has its own schedule. Keep that or learning_rate=, not both."
            )
        for each in curricula:
            each._begin(self._setting)
        self._needs = needs_of(curricula)
        self._planner = Planner(curricula, batch_size)
        self._stages = Stages(curricula[0], model, steps)
        self.steps = self._stages.steps
        self._was_served = np.zeros(len(examples), bool)
        self._active: np.ndarray | None = None
        self._is_in_fit = False

    def dataset(self) -> tf.data.Dataset:
        """Return the endless batches of `(images, labels)`, with weights where there are any."""
        return feed.batches(self._serve, self._setting, self._needs, self._augment)

    @property
    def step(self) -> int:
        """The steps trained so far, without those that were rolled back."""
        return self._planner.step

    @property
    def scores(self) -> Scores | None:
        """The scores or teacher's losses in use, if any."""
        return next(iter(self._scores.values()), None)

    @property
    def losses(self) -> np.ndarray:
        """With `Selection`, each example's latest training loss by id, or NaN if it has none."""
        return self._setting.losses.values

    @property
    def groups(self) -> list[list[int]] | None:
        """With `LocalToGlobal`, the classes that each stage has added."""
        return self._stages.groups

    @property
    def explanation(self) -> list[str]:
        """With `Auto`, what it has found and chosen so far, a finding to a line."""
        return self._pool._explanation()

    @property
    def never_served(self) -> np.ndarray:
        """How many examples of each class no step has trained on."""
        classes = self._setting.examples.classes
        return np.bincount(classes[~self._was_served], minlength=classes.max() + 1)

    def get_state(self) -> State:
        """Return the stream's position, as plain values and arrays, for `set_state`."""
        return {
            "format_version": STATE_VERSION,
            "identity": self._identity(),
            "planner": self._planner.get_state(),
            "losses": self._setting.losses.get_state() if "losses" in self._needs else None,
            "was_served": self._was_served.copy(),
            "costs": {purpose: dataclasses.asdict(cost) for purpose, cost in self.costs.items()},
        }

    def set_state(self, state: State) -> None:
        """Go on from the state of a course that was made with the same arguments."""
        identity = state.get("identity")
        if state.get("format_version") != STATE_VERSION or identity != self._identity():
            raise InputError(
                f"This state is of another course or a newer release: it has {identity}, and this "
                f"course has {self._identity()}."
            )
        self._planner.set_state(state["planner"])
        if state["losses"] is not None:
            self._setting.losses.set_state(state["losses"])
        self._was_served = np.array(state["was_served"])
        for purpose, cost in state["costs"].items():
            vars(self.costs[purpose]).update(cost)

    def on_train_begin(self, logs: Any = None) -> None:
        learner = self._setting.learner
        if self.model is not learner.model or self.model.optimizer is not self._optimizer:
            raise InputError(
                "This course was made for another model or optimizer. Make it after compile."
            )
        self._planner.forget_preview()
        self._planner.serve_again()
        self._is_in_fit = True
        self._stages.begin_fit()
        self._tapped = None
        if self._needs & _IN_THE_LOOP or self._scores.has_trained_teacher:
            self._tapped = TappedStep(learner, self._needs)
        self._plain_function = self.model.train_function
        self._function = self._tapped.train_function() if self._tapped else self._plain_function
        self._has_checked_inputs = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._stages.begin_epoch(epoch, self.step)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Lent for one call, so that a fit which is interrupted leaves nothing behind on the model.
        self.model.__dict__["train_function"] = self._take_step

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.params.get("steps") is None and self.step >= self.steps:
            self.model.stop_training = True

    def on_train_end(self, logs: Any = None) -> None:
        self._is_in_fit = False
        self._stages.end_fit(self.step)

    def _take_step(self, iterator: Any) -> Any:
        self.model.__dict__["train_function"] = self._plain_function
        logs = self._train_once(iterator, self.costs["training"])
        if "reviews" in self._needs:
            self._pool._review(self.step, functools.partial(self._detour, iterator))
        return logs

    def _train_once(self, iterator: Any, cost: Cost) -> Any:
        lesson = self._next_lesson()
        with cost.timed():
            clock = self._stages.begin_step(self.step)
            if self._learning_rate is not None:
                versions.set_learning_rate(self._optimizer, self._learning_rate(*clock))
            if self._tapped:
                self._tapped.prepare_for(lesson)
            logs = self._function(iterator)
            self._finish(lesson)
        cost.add(Cost(1, len(lesson.ids)))
        return logs

    @contextlib.contextmanager
    def _detour(self, iterator: Any, steps: int) -> Iterator[None]:
        """Train on and come back, inside one of fit's steps: its count and logs never know."""
        tallies = [variable for metric in self.model.metrics for variable in metric.variables]
        start, step = Snapshot([*training_variables(self.model), *tallies]), self.step
        try:
            for _ in range(steps):
                self._train_once(iterator, self.costs["discarded"])
            yield
        finally:
            start.restore()
            self._planner.step = step

    def _finish(self, lesson: Lesson) -> None:
        if not self._planner.served:
            raise InputError("fit is not reading this course. Train on course.dataset(), uncached.")
        if self._tapped and not self._has_checked_inputs:
            self._has_checked_inputs = True
            if "model" in self._needs or self._scores:
                self._tapped.check_inputs(lesson.ids)
        if self._tapped and "losses" in self._needs:
            self._setting.losses.update(lesson.ids, self._tapped.losses(len(lesson.ids)))
        self._planner.retire()
        self._was_served[lesson.ids] = True
        self._active = lesson.active

    @property
    def _pool(self) -> Curriculum:
        return self._planner.curricula[0].parts[0]

    def _next_lesson(self) -> Lesson:
        return self._planner.upcoming()

    def _serve(self, position: int) -> tuple[int, Lesson]:
        if self._is_in_fit:
            if position == 0:
                self._planner.serve_again()
            return self._planner.serve()
        if position >= _PREVIEW and self._needs & _IN_THE_LOOP:
            raise InputError(
                "This curriculum follows the model. Add the course to fit's callbacks."
            )
        return self._planner.preview(position)

    def _identity(self) -> list[Any]:
        setting = self._setting
        sizes = [len(setting.examples), setting.steps, setting.batch_size]
        return [*self._candidates, *sizes, setting.seed]

    def _train_teacher(self, ids: np.ndarray, steps: int, seed: int) -> None:
        model, setting = self._setting.learner.model, self._setting
        course = Course(
            model,
            setting.examples,
            Shuffle(ids),
            steps=steps,
            batch_size=setting.batch_size,
            augment=self._augment,
            learning_rate=self._learning_rate,
            seed=seed,
        )
        distribution.fit(model, course.dataset(), steps_per_epoch=steps, callbacks=[course])

    # What SyllabusFitness needs of the thing it judges.

    @property
    def _candidates(self) -> tuple[str, ...]:
        return tuple(curriculum.name for curriculum in self._planner.curricula[:-1])

    @property
    def _batches_served(self) -> int:
        return self._planner.retired

    def _switch_to(self, turn: int) -> None:
        self._planner.switch_to(turn)

    def _check_replaceable(self) -> None:
        if "mask" in self._needs:
            raise InputError(
                "LGL cannot start or stop mid-run, so it cannot be judged, replaced or a backup."
            )
        if "reviews" in self._needs:
            raise InputError("auto judges itself. Use it without a fitness check or backups.")

    def _discard(self, steps: int) -> None:
        kept = self.costs["training"]
        lost = Cost(steps, steps * self._setting.batch_size, kept.seconds * steps / kept.steps)
        kept.add(lost, times=-1)
        self.costs["discarded"].add(lost)
        self._planner.step -= steps
