"""Named sets of training defaults, and the schedules that they use."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from deepclo_tf.datasets import Data
from deepclo_tf.errors import InputError
from deepclo_tf.experiments.runs.settings import Settings
from deepclo_tf.models.zoo import ZOO

AnySettings = TypeVar("AnySettings", bound=Settings)
Schedule = Callable[[int, int], float]

_RECIPES: dict[str, dict[str, Any]] = {
    "default": {
        "batch_size": 128,
        "optimizer": "sgd",
        "schedule": "triangular",
        "weight_decay": 5e-4,
    },
    "paper": {"batch_size": 8, "optimizer": "sgd", "schedule": "exponential", "weight_decay": 4e-5}
    | {"learning_rate": 0.01},
    "original": {"batch_size": 32, "optimizer": "adam", "schedule": "plateau", "weight_decay": 0.0}
    | {"learning_rate": 0.001, "augment": "none"},
}
PAPER_STEPS = 1_000_000
PAPER_FITNESS = {"pi": 100_000, "tolerance": 0.0, "on_exhausted": "stop"}
_WARM_UP = 0.2


def resolved(settings: AnySettings, data: Data) -> AnySettings:
    """Fill in every default, given the prepared data. Epochs become steps here and nowhere else."""
    if settings.steps and settings.epochs:
        raise InputError("steps and epochs both set the length of training. Give one of them.")
    augment = "flip" if data.image_shape[-1] == 3 else "none"
    recipe: dict[str, Any] = {"weights": "random", "augment": augment}
    recipe |= _RECIPES[settings.recipe]
    known = ZOO.get(str(settings.model).lower())
    if settings.recipe == "original" and known and known.has_imagenet_weights:
        recipe["weights"] = "imagenet"
    recipe["batch_size"] = min(recipe["batch_size"], len(data.train))
    filled = {key: value for key, value in recipe.items() if getattr(settings, key) is None}
    settings = dataclasses.replace(settings, **filled)
    epoch = epoch_steps(settings, data)
    default_steps = PAPER_STEPS if settings.recipe == "paper" else max(10 * epoch, 500)
    return dataclasses.replace(
        settings,
        steps=settings.steps or (settings.epochs or 0) * epoch or default_steps,
        epochs=None,
        learning_rate=settings.learning_rate or _default_rate(settings),
    )


def epoch_steps(settings: Settings, data: Data) -> int:
    return math.ceil(len(data.train) / settings.batch_size)


def schedule(settings: Settings, epoch: int, accuracies: Sequence[float]) -> Schedule:
    """Return `rate(step, steps)`. The run adds each epoch's validation accuracy to `accuracies`."""

    def triangular(step: int, steps: int) -> float:
        progress = (step + 0.5) / steps
        return min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))

    shape: Schedule = {
        "triangular": triangular,
        "exponential": lambda step, steps: 0.94 ** (step // (2 * epoch)),
        "plateau": lambda step, steps: 0.5 ** _plateaus(accuracies),
        "constant": lambda step, steps: 1.0,
    }[settings.schedule]
    return lambda step, steps: settings.learning_rate * shape(step, steps)


def _plateaus(accuracies: Sequence[float]) -> int:
    """Count the times that two epochs passed without a new best.

    >>> _plateaus([0.5, 0.4, 0.5, 0.6, 0.6, 0.6, 0.6])
    2
    """
    best, waited, count = -math.inf, 0, 0
    for accuracy in accuracies:
        best, waited = (accuracy, 0) if accuracy > best else (best, waited + 1)
        count += waited > 0 and waited % 2 == 0
    return count


def _default_rate(settings: Settings) -> float:
    is_small = str(settings.model).lower() in ("small_cnn", "resnet20")
    is_trained = settings.weights != "random" or str(settings.model).endswith(".keras")
    caution = 0.05 if is_trained else 1 if is_small else 0.25
    batches = min(settings.batch_size / 128, 2)
    rate = 0.2 * batches if settings.optimizer.lower() == "sgd" else 0.01 * math.sqrt(batches)
    return float(f"{caution * rate:.3g}")
