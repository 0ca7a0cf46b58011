"""The language of arms: `family[:variant][,option=value...]`, joined by `+`."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

from deepclo_tf.errors import InputError, number_in, one_of, whole_number
from deepclo_tf.experiments.runs.families import FAMILIES, Part, boolean, listed

# Any arm takes these. Any of the second kind turns the fitness check on.
_TRAINING: dict[str, Callable[[str], Any]] = {"steps": int, "learning_rate": float}
_FITNESS: dict[str, Callable[[str], Any]] = {
    "backups": listed(str),
    "pi": int,
    "stretches": int,
    "tolerance": float,
    "rollback": boolean,
    "on_exhausted": str,
    "probe": boolean,
}
COMMON_OPTIONS = (*_TRAINING, *_FITNESS)
_NEXT_PART = re.compile(rf"\+\s*(?=(?:{'|'.join(FAMILIES)})\s*(?:[:,+]|$))", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Arm:
    """A parsed arm. Its `name` is the text with spelling and case made regular."""

    name: str
    parts: tuple[Part, ...]
    fitness: Mapping[str, Any]
    steps: int | None = None
    learning_rate: float | None = None

    @property
    def syllabus(self) -> Part | None:
        return self.parts[0] if self.parts[0].family == "syllabus" else None

    @property
    def backups(self) -> list["Arm"]:
        return [] if self.syllabus else [parse(text) for text in self.fitness.get("backups", ())]

    @property
    def all_parts(self) -> list[Part]:
        return [part for arm in (self, *self.backups) for part in arm.parts]


def parse(text: str) -> Arm:
    """Return the arm that `text` describes.

    >>> arm = parse("Select:Stale+resolution,steps=600")
    >>> arm.name, arm.steps, [part.family for part in arm.parts]
    ('select:stale+resolution,steps=600', 600, ['select', 'resolution'])
    """
    common: dict[str, Any] = {}
    parts, names = zip(*(_part(each, common) for each in _NEXT_PART.split(text)), strict=True)
    if len(parts) > 1 and any(part.family == "syllabus" for part in parts):
        raise InputError(f"A syllabus does not combine with other curricula; received {text!r}.")
    if "steps" in common:
        whole_number("steps", common["steps"])
    if "learning_rate" in common:
        number_in("learning_rate", common["learning_rate"], "(0, inf)")
    training = {key: common.pop(key) for key in _TRAINING if key in common}
    return Arm("+".join(names), parts, common, **training)


def _part(text: str, common: dict[str, Any]) -> tuple[Part, str]:
    head, *pairs = (piece.strip() for piece in text.split(","))
    family, _, variant = head.partition(":")
    family = one_of("curriculum", family, FAMILIES)
    variant = variant.strip() if "." in variant else variant.strip().lower()
    readers = {**FAMILIES[family].options, **_TRAINING, **_FITNESS}
    options: dict[str, Any] = {}
    spelt = [f"{family}:{variant}" if variant else family]
    for pair in filter(None, pairs):
        key, _, value = (piece.strip() for piece in pair.partition("="))
        if not value:
            raise InputError(
                f"In {text!r}, {pair!r} is not option=value. Separate the items of a list with /, "
                "as in backups=kl/entropy."
            )
        key = one_of(f"option of {family}", key.replace("-", "_"), readers)
        home = common if key in COMMON_OPTIONS else options
        if key in home:
            raise InputError(f"{text!r} gives {key} twice. Keep one.")
        try:
            home[key] = readers[key](value)
        except ValueError as error:
            raise InputError(f"In {text!r}, {key} cannot be {value!r}: {error}") from None
        spelt.append(f"{key}={value if '.' in value else value.lower()}")
    return Part(family, variant, options), ",".join(spelt)
