"""Train `finetune`'s candidates one after another, resumably, in one folder."""

import dataclasses
import functools
import logging
import operator
import time
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from scipy.special import softmax

from deepclo_tf import files, states
from deepclo_tf.costs import PURPOSES, Cost
from deepclo_tf.curricula.head_first import HeadFirst, class_weights, fit_head
from deepclo_tf.curricula.relabel import Relabel
from deepclo_tf.datasets import augment
from deepclo_tf.engine.curriculum import Curriculum
from deepclo_tf.finetuning.candidates import Candidate
from deepclo_tf.finetuning.forecast import Forecast
from deepclo_tf.finetuning.lessons import Lesson, Material
from deepclo_tf.finetuning.racing import StopIfBehind
from deepclo_tf.finetuning.standings import Fit, Standings
from deepclo_tf.recipes import images, metrics
from deepclo_tf.recipes.arms import Arm
from deepclo_tf.recipes.assembly import Assembly
from deepclo_tf.recipes.options import described
from deepclo_tf.recipes.settings import FinetuneSettings
from deepclo_tf.recipes.task import Task
from deepclo_tf.runs import outputs
from deepclo_tf.runs.progress import Progress
from deepclo_tf.runs.records import Record, RunFolder
from deepclo_tf.runs.trainer import Trainer

logger = logging.getLogger(__name__)

FILE = "candidates.npz"


class Contest:
    """The candidates that have been tried, which `candidates.npz` holds until the run is over.

    Args:
        started: the `time.monotonic()` at which the command began.
    """

    def __init__(
        self,
        candidates: Sequence[Candidate],
        material: Material,
        settings: FinetuneSettings,
        folder: RunFolder,
        started: float,
    ) -> None:
        self._candidates = {each.name: each for each in candidates}
        self._material = material
        self._settings = settings
        self._folder = folder
        self._started = started
        self._has_forecast = False
        self._positive = metrics.class_number(settings.positive_class, material.data.class_names)
        self._augment = augment.get(settings.augment or "none")

    @functools.cached_property
    def standings(self) -> Standings:
        first, *_ = self._candidates.values()
        return Standings(self._material, self._material.is_to_be_balanced(first.network))

    def enter(self, candidate: Candidate, lesson: Lesson) -> None:
        """Train a candidate on the training split, unless it has been, or it could not win."""
        if saved := self._saved().get(candidate.name):
            self.standings.tried[candidate.name] = Fit(**saved)
            return
        if self.standings.leader and self.standings.score(self.standings.leader) == 1:
            return
        to_try = [
            each for name, each in self._candidates.items() if name not in self.standings.tried
        ]
        fit, predict = self._fit(candidate, lesson, to_try, rounds=None)
        fit.validation = predict(self._material.rows["validation"])
        if not (fit.stopped_early or self._material.data.has_own_test):
            fit.test = predict(self._material.rows["test"])
        self.standings.tried[candidate.name] = fit
        if candidate.rate is not None:
            self._save()

    def replay(self) -> None:
        """Try the best candidates on a second fold, if the first cannot tell them apart."""
        close = [self._candidates[name] for name in self.standings.contenders()]
        if len(close) < 2 or not (fold := self._material.second_fold()):
            return
        training, self.standings.second_fold = fold
        logger.info("That is too close to call, so %d more images decide.", len(fold[1]))
        self._has_forecast = False
        lesson = self._material.lesson(training)
        for place, candidate in enumerate(close):
            if saved := self._saved().get(_again(candidate.name)):
                self.standings.replayed[candidate.name] = Fit(**saved)
                continue
            rounds = self.standings.tried[candidate.name].rounds
            fit, predict = self._fit(candidate, lesson, close[place:], rounds=rounds)
            fit.validation = predict(self.standings.second_fold)
            self.standings.replayed[candidate.name] = fit
            if candidate.rate is not None:
                self._save()

    def finish(self, lesson: Lesson) -> tuple[Task | None, Fit | None]:
        """Train the winner from its start again, on this lesson. Without a task, it diverged."""
        if self.standings.leader is None:
            return None, None
        started = time.perf_counter()
        winner = self._candidates[self.standings.leader]
        held_out = self.standings.tried[self.standings.leader]
        task = self._task(winner, lesson, rounds=held_out.rounds)
        if winner.rate is None:
            head = task.model.layers[-1]
            head.set_weights(self._head(winner, lesson)[: len(head.weights)])
            fit = Fit(time.perf_counter() - started)
        else:
            fit = self._fine_tune(winner, lesson, task, to_try=[], is_on_trial=False)
        has_own_test = self._material.data.has_own_test
        fit.test = _probabilities(task, fit, task.test) if has_own_test else held_out.test
        is_finite = all(np.isfinite(each).all() for each in task.model.get_weights())
        return task if is_finite and fit.test is not None else None, fit

    def summary(self, final: Fit | None, *, has_model: bool) -> Record:
        """Return the run's result, but for what it says of the labels."""
        fits = [
            *self.standings.tried.values(),
            *self.standings.replayed.values(),
            *filter(None, [final]),
        ]
        costs = {purpose: Cost() for purpose in PURPOSES}
        costs["scoring"].add(self._material.cost)
        for fit in fits:
            for purpose, fields in fit.costs.items():
                is_discarded = purpose == "training" and fit is not final
                costs["discarded" if is_discarded else purpose].add(Cost(**fields))
        seconds = self._material.cost.seconds + sum(fit.seconds for fit in fits)
        settings = described(self._settings, FinetuneSettings)
        result = outputs.unfinished("finetune", settings, costs, seconds)
        result["candidates"] = [
            {
                "name": name,
                "validation": self.standings.score(name),
                "steps": fit.steps,
                "stopped_early": fit.stopped_early,
            }
            for name, fit in self.standings.tried.items()
        ]
        if not (has_model and final and self.standings.leader):
            return result
        held_out = self.standings.tried[self.standings.leader]
        has_own_test = self._material.data.has_own_test
        usable = self._material.num_usable
        return result | {
            "status": "finished",
            "winner": self.standings.leader,
            "choice_metric": "balanced_accuracy" if self.standings.is_balanced else "accuracy",
            "validation": self._scores("validation", held_out.validation),
            "test": self._scores("test", final.test),
            "trained_on": usable,
            "is_score_of_saved_model": has_own_test,
            "scored_model_trained_on": usable if has_own_test else self._material.num_training,
            "explanation": final.explanation,
        }

    def clear(self) -> None:
        for name in ("checkpoint.npz", FILE):
            (self._folder / name).unlink(missing_ok=True)

    def _scores(self, split: str, probabilities: Any) -> Record:
        held = self._material.splits[split]
        return metrics.evaluate(
            held.labels, probabilities, positive_class=self._positive, objects=held.objects
        )

    def _steps(self, candidate: Candidate, examples: int) -> int:
        """Return the length of one round."""
        usual = candidate.steps(examples, self._material.batch_size)
        return 0 if candidate.rate is None else self._settings.steps or usual

    def _progress(self, candidate: Candidate, to_try: Sequence[Candidate]) -> Progress:
        """Return what follows one fit. The first of a process says how long the command takes."""
        forecast = Forecast(
            None if self._has_forecast else self._started,
            trials=[self._steps(each, self._material.num_training) for each in to_try],
            final=self._steps(candidate, self._material.num_usable),
        )
        self._has_forecast = True
        return forecast

    def _head(self, candidate: Candidate, lesson: Lesson) -> list[np.ndarray]:
        features = self._material.head_inputs(candidate.network)[lesson.rows]
        return list(fit_head(features, lesson.targets, balanced=self.standings.is_balanced))

    def _fit(
        self,
        candidate: Candidate,
        lesson: Lesson,
        to_try: Sequence[Candidate],
        *,
        rounds: int | None,
    ) -> tuple[Fit, Callable[[Any], Any]]:
        """Train a candidate. Also return a function from rows to its probabilities for them.

        Args:
            rounds: with None, the validation images decide when it stops.
        """
        if candidate.rate is not None:
            task = self._task(candidate, lesson, rounds=rounds or 1)
            fit = self._fine_tune(candidate, lesson, task, to_try, is_on_trial=rounds is None)
            whole = images.examples_of(self._material.whole)
            return fit, _charged(fit, lambda ids: _probabilities(task, fit, whole.take(np.r_[ids])))

        features = self._material.head_inputs(candidate.network)
        started = time.perf_counter()
        kernel, bias = self._head(candidate, lesson)

        def predict(rows: Any) -> np.ndarray:
            return softmax(features[rows] @ kernel + bias, axis=1).astype(np.float32)

        fit = Fit(time.perf_counter() - started)
        return fit, _charged(fit, predict)

    def _task(self, candidate: Candidate, lesson: Lesson, *, rounds: int) -> Task:
        settings = self._settings
        material = self._material
        model = candidate.network.build(settings.seed)
        xla = {} if settings.jit_compile is None else {"jit_compile": settings.jit_compile}
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(), loss, **xla)

        examples = images.examples_of(lesson.split)
        examples.class_names = material.data.class_names
        steps = self._steps(candidate, len(examples))
        options: dict[str, Any] = {
            "augment": self._augment,
            "learning_rate": candidate.schedule(steps),
        }
        if self.standings.is_balanced:
            options["class_weight"] = dict(enumerate(class_weights(lesson.targets)))
        return Task(
            model=model,
            examples=examples,
            validation=images.examples_of(material.splits["validation"]),
            test=images.examples_of(material.splits["test"]),
            is_own=False,
            steps=steps * rounds,
            batch_size=material.batch_size,
            seed=settings.seed,
            options=options,
            checkpoint_seconds=settings.checkpoint_seconds,
            tensorboard=False,
            follows_paper=False,
            positive_class=self._positive,
        )

    def _fine_tune(
        self,
        candidate: Candidate,
        lesson: Lesson,
        task: Task,
        to_try: Sequence[Candidate],
        *,
        is_on_trial: bool,
    ) -> Fit:
        parts: list[Curriculum] = []
        if lesson.audit is not None:
            parts.append(Relabel(lesson.audit.by_position()))
        if candidate.is_head_first:
            features = None
            if candidate.network.has_dense_head:
                features = self._material.head_inputs(candidate.network)[lesson.rows]
            parts.append(HeadFirst(features=features))
        if is_on_trial and self.standings.leader:
            _, (hits,) = self.standings.hits(self.standings.leader)
            parts.append(StopIfBehind(task, hits, is_balanced=self.standings.is_balanced))
        rounds = self._settings.rounds or 1
        arm = Arm(
            candidate.name,
            parts=(),
            fitness={},
            rounds=rounds if is_on_trial and rounds > 1 else None,
            own=functools.reduce(operator.add, parts) if parts else None,
        )

        started = time.perf_counter()
        assembly = Assembly(arm, task, {}, is_balanced=self.standings.is_balanced)
        course = assembly.course
        progress = self._progress(candidate, to_try)
        with progress.following(candidate.name, course.steps, course.steps):
            trainer = Trainer(assembly, self._folder, progress, started)
            trainer.fit()
        if trainer.checkpoints.is_interrupted:
            raise KeyboardInterrupt
        kept = course.costs["training"].steps
        return Fit(
            seconds=trainer.checkpoints.spent(),
            costs={purpose: dataclasses.asdict(cost) for purpose, cost in course.costs.items()},
            steps=kept,
            rounds=max(kept // task.steps, 1),
            stopped_early=any(getattr(e, "has_stopped", False) for e in course.controls.parts),
            history=trainer.monitor.history,
            explanation=course.explanation,
        )

    def _saved(self) -> Record:
        with files.reading(self._folder / FILE):
            return states.load(self._folder / FILE) if (self._folder / FILE).exists() else {}

    def _save(self) -> None:
        # In this order, the next candidate can never find the checkpoint of the last.
        (self._folder / "checkpoint.npz").unlink(missing_ok=True)
        fits = self.standings.tried | {
            _again(name): fit for name, fit in self.standings.replayed.items()
        }
        with files.open_replacing(self._folder / FILE, "wb") as file:
            states.save(file, {name: vars(fit) for name, fit in fits.items()})


def _again(name: str) -> str:
    return f"{name}, on the second fold"


def _charged(fit: Fit, predict: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def timed(rows: Any) -> Any:
        started = time.perf_counter()
        probabilities = predict(rows)
        fit.seconds += time.perf_counter() - started
        return probabilities

    return timed


def _probabilities(task: Task, fit: Fit, examples: Any) -> np.ndarray | None:
    fit.costs.setdefault("scoring", dataclasses.asdict(Cost()))["examples"] += len(examples)
    shares = task.predictor(examples).probabilities(examples)
    return shares if np.isfinite(shares).all() else None
