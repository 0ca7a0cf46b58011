"""Put an arm together from the library's public parts, as a user's script would."""

import dataclasses
import functools
import logging
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import deepclo_tf as clo
from deepclo_tf.costs import Cost
from deepclo_tf.datasets import Data, Split, augment
from deepclo_tf.errors import InputError, whole_number
from deepclo_tf.experiments.runs import recipes, task
from deepclo_tf.experiments.runs.arms import Arm
from deepclo_tf.experiments.runs.families import FAMILIES
from deepclo_tf.experiments.runs.score_sources import ScoreSources
from deepclo_tf.experiments.runs.settings import RunSettings

logger = logging.getLogger(__name__)

_WATCHED_EXAMPLES = 2000
_FIXRES_SHARE = 0.1


@dataclasses.dataclass
class Assembly:
    """A course, and the syllabus and fitness check that the arm may add to it.

    With no `cache` for a teacher's scores it is a rehearsal: all is checked and nothing trained.
    """

    arm: Arm
    settings: RunSettings
    loaded: Data
    data: Data
    model: keras.Model
    cache: Path | None = None

    def __post_init__(self) -> None:
        settings, train = self.settings, self.data.train
        self.accuracies: list[float] = []
        epoch = recipes.epoch_steps(settings, self.data)
        self.schedule = recipes.schedule(settings, epoch, self.accuracies)
        self.preprocess = task.preprocessing(settings, settings.fixres_size)
        is_weighted = any(part[:2] == ("shuffle", "weighted") for part in self.arm.parts)
        weights = balancing_weights(train.labels) if is_weighted else None
        self.examples = clo.Examples(
            train.images, train.labels, preprocess=self.preprocess, weights=weights
        )
        self.fixres_steps = (
            max(1, round(_FIXRES_SHARE * settings.steps)) if settings.fixres_size else 0
        )
        self.watched = _sample(self.data.validation, settings.seed)
        scores = ScoreSources(self.loaded, self.data, self.examples, self.cache)
        primary, *backups = (_curriculum(arm, scores) for arm in (self.arm, *self.arm.backups))
        self.course = self._course(primary, backups=list(filter(None, backups)))
        self.syllabus = None
        if part := self.arm.syllabus:
            names = self.arm.fitness.get("backups")
            self.syllabus = clo.Syllabus(
                part.variant or None, backups=names, seed=settings.seed, **part.options
            )
        self._checks = self._fitness_options()

    def dataset(self) -> tf.data.Dataset:
        batches = self.course.dataset()
        return batches.apply(self.syllabus) if self.syllabus else batches

    def measure_baseline(self) -> list[float] | None:
        """Return β from shuffled training with the same seed, and charge the run for it."""
        if self._checks is None:
            return None
        pi, stretches, probe = (self._checks[key] for key in ("pi", "stretches", "probe"))
        if self.cache is None:
            return [1.0]
        logger.info("Measuring the baseline's loss for %d steps", pi * stretches)
        cost, plain = self.course.costs["baseline"], self._course(None)
        with cost.timed():
            betas = clo.measure_baseline(
                self.model,
                plain.dataset(),
                pi=pi,
                stretches=stretches,
                probe=probe,
                callbacks=[plain],
            )
        cost.add(
            Cost(pi * stretches, plain.costs["training"].examples + stretches * self.probe_size)
        )
        return betas

    def fitness(self, betas: list[float] | None) -> Any:
        if self._checks is None or betas is None:
            return None
        options = {key: value for key, value in self._checks.items() if key != "stretches"}
        return clo.SyllabusFitness(self.syllabus or self.course, baseline=betas, **options)

    @property
    def probe_size(self) -> int:
        return len(self.watched) if self._checks and self._checks["probe"] is not None else 0

    def _course(self, curriculum: Any, **options: Any) -> Any:
        settings = self.settings
        if settings.fixres_size:
            crop, flip = (
                augment.random_resized_crop(settings.fixres_size),
                augment.get(settings.augment),
            )
            options["augment"] = _then(flip, crop)
        return clo.Course(
            self.model,
            self.examples,
            curriculum,
            steps=settings.steps - self.fixres_steps,
            batch_size=settings.batch_size,
            learning_rate=self.schedule,
            seed=settings.seed,
            **{"augment": augment.get(settings.augment), **options},
        )

    def _fitness_options(self) -> dict[str, Any] | None:
        given, steps = dict(self.arm.fitness), self.course.steps
        is_paper = self.syllabus is not None and self.settings.recipe == "paper"
        is_drawn = self.arm.syllabus is not None and not self.arm.syllabus.variant
        if not (given or is_paper or is_drawn):
            return None
        self.course._check_replaceable()
        given.pop("backups", None)
        if whole_number("pi", given.get("pi", 1)) > steps:
            raise InputError(
                f"pi={given['pi']} is more than the {steps} steps of training. Lower it."
            )
        defaults = recipes.PAPER_FITNESS if is_paper else {"pi": max(1, min(500, steps // 4))}
        options: dict[str, Any] = {**defaults, "probe": self.syllabus is None, **given}
        if not (possible := steps // options["pi"]):
            return None
        stretches = options.get("stretches", possible if is_paper else min(4, possible))
        options["stretches"] = whole_number("stretches", stretches, most=possible)
        options["probe"] = self._probe() if options["probe"] else None
        return options

    def _probe(self) -> tf.data.Dataset:
        images = self.watched.images[np.arange(len(self.watched))]
        pairs = tf.data.Dataset.from_tensor_slices((images, self.watched.labels))
        return pairs.batch(4 * self.settings.batch_size).map(lambda x, y: (self.preprocess(x), y))


def balancing_weights(labels: np.ndarray) -> np.ndarray:
    """Return sample weights with a mean of 1 that give each class the same total."""
    sizes = np.bincount(labels)
    return len(labels) / np.count_nonzero(sizes) / sizes[labels]


def _curriculum(arm: Arm, scores: ScoreSources) -> Any:
    built = (FAMILIES[p.family].build(p.variant, dict(p.options), scores) for p in arm.parts)
    parts = list(filter(None, built))
    return functools.reduce(operator.add, parts) if parts else None


def _sample(split: Any, seed: int) -> Split:
    return split.take(
        np.sort(np.random.default_rng(seed).permutation(len(split))[:_WATCHED_EXAMPLES])
    )


def _then(first: Callable[..., Any] | None, second: Callable[..., Any]) -> Callable[..., Any]:
    return second if first is None else lambda images, seed: second(first(images, seed), -1 - seed)
