"""What `profile` returns, and its wording for the terminal and the page alike."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from deepclo_tf import text
from deepclo_tf.reports.page import Table
from deepclo_tf.reports.profile.difficulty import Difficulty
from deepclo_tf.reports.profile.distributions import Distribution, quantiles

WITHOUT_SCORES = (
    "To see which images are hard to learn, and whether any measure tracks that, add --scores. It "
    "trains a teacher."
)
HEURISTIC = "These arms are a heuristic: only a comparison can tell whether one helps."


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A data set as the measures see it. Print it for a table and the suggested arms.

    Attributes:
        description: the sizes of the data set, and what distances were measured from.
        measures: each measure's `Distribution`, by name.
        reference: the row of the training image that distances start from, if any was measured.
        arms: the suggested arms, each with its reason.
        notes: what to know before using a measure.
        page: the path of profile.html.
        difficulty: the scores and their agreement, if any were given.
    """

    description: str
    measures: Mapping[str, Distribution]
    reference: int | None
    arms: Mapping[str, str]
    notes: tuple[str, ...]
    page: Path
    difficulty: Difficulty | None = None

    @property
    def flag(self) -> str:
        """The suggested arms, as `deepclo compare` takes them."""
        return shlex.join(["--curricula", *self.arms])

    def __str__(self) -> str:
        table = overview(self)
        advice = [f"Arms to compare. {HEURISTIC}"]
        for arm, reason in self.arms.items():
            advice += [f"  {arm}", text.paragraph(reason, "    ", "    ")]
        parts = [
            text.paragraph(self.description),
            text.table([table.header, *table.rows], "<>>>><>"),
            text.paragraph(table.caption),
            "\n".join(map(text.paragraph, self.notes)),
            self._agreement(),
            "\n".join(advice),
            self.flag,
            f"Profile: {self.page}",
        ]
        return "\n\n".join(filter(None, parts))

    def _agreement(self) -> str:
        if self.difficulty is None:
            return text.paragraph(WITHOUT_SCORES)
        table = self.difficulty.table
        laid_out = text.table([table.header, *table.rows], "<" + ">" * len(self.difficulty.scores))
        return f"{laid_out}\n\n{text.paragraph(table.caption)}"


def overview(profile: Profile) -> Table:
    return Table(
        ("measure", "5%", "median", "95%", "explained by class", "confounding", "train-test gap"),
        [
            (
                name,
                *map(spelled, quantiles(found.train, [0.05, 0.5, 0.95])),
                f"{found.confounding:.1%}",
                found.strength,
                f"{found.shift[0]:.3f}",
            )
            for name, found in profile.measures.items()
        ],
        "Class explains that share of the variance of the training images' ranks. The gap is the "
        "Kolmogorov-Smirnov distance: 0 if train and test are alike, 1 if they do not overlap.",
    )


def spelled(value: float) -> str:
    """Return a measure's value, whatever its scale.

    >>> spelled(7.25), spelled(123456.7)
    ('7.250', '123,457')
    """
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"
