"""Draw the intervals in the tables of docs/results.md, so that no figure is typed twice.

Each section that links to a `figures/*-differences.svg` gets that file drawn from its tables.
"""

import re
from pathlib import Path
from typing import NamedTuple

from deepclo_tf.reports import style

PAGE = Path(__file__).parents[1] / "docs/results.md"
_NUMBER = r"([+-]\d+\.\d+)"
_INTERVAL = re.compile(rf"{_NUMBER} \({_NUMBER} to {_NUMBER}\)")
_LINK = re.compile(r"\((figures/[\w-]+-differences\.svg)\)")


class Difference(NamedTuple):
    name: str
    mean: float
    low: float
    high: float


def differences(section: str) -> list[Difference]:
    """Return the interval of each table row that has one, named by the row's first cell."""
    rows = [line for line in section.replace("−", "-").splitlines() if line.startswith("|")]
    return [
        Difference(row.split("|")[1].strip().replace("`", ""), *map(float, found.groups()))
        for row in rows
        if (found := _INTERVAL.search(row))
    ]


def draw(rows: list[Difference], out: Path) -> None:
    with style.applied():
        figure, (ax,) = style.panels(1, 1, 0.3 * len(rows), extra=0.65)
        ax.axvline(0, color=style.INK, linewidth=1)
        for place, row in enumerate(rows):
            colour = style.GOOD if row.low > 0 else style.BAD if row.high < 0 else style.MUTED
            ax.plot([row.low, row.high], [place, place], color=colour, linewidth=2.5)
            ax.plot(row.mean, place, "o", color=colour, markersize=7)
        ax.set_yticks(range(len(rows)), [style.literal(row.name, longest=60) for row in rows])
        ax.set_ylim(len(rows) - 0.5, -0.5)
        ax.set_xlabel("difference from the baseline in points, with its 95% interval")
        figure.savefig(out, metadata={"Date": None})


def draw_all(page: Path) -> None:
    for section in page.read_text(encoding="utf-8").split("\n## "):
        if link := _LINK.search(section):
            draw(differences(section), page.parent / link[1])


if __name__ == "__main__":
    draw_all(PAGE)
