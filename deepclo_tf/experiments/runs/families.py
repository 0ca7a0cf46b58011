"""The registry of curriculum families: their options, and how a run builds each."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import deepclo_tf as clo
from deepclo_tf.errors import InputError, one_of

if TYPE_CHECKING:
    from deepclo_tf.experiments.runs.score_sources import ScoreSources


class Part(NamedTuple):
    family: str
    variant: str
    options: Mapping[str, Any]

    @property
    def trains_teacher(self) -> bool:
        default = "learnable" if self.family == "select" else ""
        return (self.variant or default) in (
            "teacher",
            "learnable",
        ) and "teacher" not in self.options

    @property
    def files(self) -> list[str]:
        return [name for name in (self.variant, self.options.get("teacher", "")) if "." in name]


@dataclass(frozen=True)
class Family:
    """`build(variant, options, scores)` returns the curriculum, or None for plain shuffling."""

    variants: str
    options: Mapping[str, Callable[[str], Any]]
    build: Callable[[str, dict[str, Any], ScoreSources], Any]


def boolean(text: str) -> bool:
    return one_of("truth value", text, ["true", "false", "yes", "no", "1", "0"]) in (
        "true",
        "yes",
        "1",
    )


def listed(read: Callable[[str], Any], separators: str = "/+|") -> Callable[[str], list[Any]]:
    return lambda text: [read(item) for item in re.split(f"[{separators}]", text)]


_TEACHER = {"teacher": str, "teacher_steps": int, "folds": int}


def _teacher(options: dict[str, Any], scores: ScoreSources, *, is_used: bool) -> Any:
    given = {key: options.pop(key) for key in _TEACHER if key in options}
    if given and not is_used:
        raise InputError(f"{', '.join(given)} is for pacing:teacher and select:learnable only.")
    return scores.teacher(**given) if is_used else None


def _shuffle(variant: str, options: dict[str, Any], scores: ScoreSources) -> None:
    if variant:
        one_of("variant of shuffle", variant, ["weighted"])


def _pacing(variant: str, options: dict[str, Any], scores: ScoreSources) -> Any:
    teacher = _teacher(options, scores, is_used=variant == "teacher")
    return clo.Pacing(scores.named(variant or "entropy") if teacher is None else teacher, **options)


def _select(variant: str, options: dict[str, Any], scores: ScoreSources) -> Any:
    rule = variant or "learnable"
    return clo.Selection(
        rule, teacher=_teacher(options, scores, is_used=rule == "learnable"), **options
    )


def _resolution(variant: str, options: dict[str, Any], scores: ScoreSources) -> Any:
    if variant:
        raise InputError("resolution has no variant. Write resolution,scales=0.5/0.75/1.")
    return clo.Resolution(**options)


def _auto(variant: str, options: dict[str, Any], scores: ScoreSources) -> Any:
    if variant:
        raise InputError("auto has no variant. Write auto, or auto,steps=600.")
    return clo.Auto()


FAMILIES = {
    "shuffle": Family("weighted", {}, _shuffle),
    "auto": Family("", {}, _auto),
    # A syllabus orders the batches of a shuffled course, so the run applies it to the dataset.
    "syllabus": Family(
        "a measure; with none, drawn by the seed",
        {"window": int, "order": str, "method": str, "bins": int},
        lambda variant, options, scores: None,
    ),
    "pacing": Family(
        "entropy, teacher, random, or a .csv, .npy or .npz file of scores",
        {"function": str, "start": float, "until": float, "growth": float, "every": int}
        | {"cap": float, "per_class": boolean, "hard_first": boolean, **_TEACHER},
        _pacing,
    ),
    "lgl": Family(
        "random, similar, dissimilar",
        {"stages": int, "groups": listed(listed(int, "-")), "schedule": str, "restart": boolean},
        lambda variant, options, scores: clo.LocalToGlobal(variant or "random", **options),
    ),
    "select": Family(
        "learnable, loss, stale, random",
        {"candidates": int, "skip": float, "until": float, **_TEACHER},
        _select,
    ),
    "resolution": Family("", {"scales": listed(float)}, _resolution),
}
