"""Draw the differences that several comparisons found, in one figure.

python scripts/plot_differences.py auto.svg runs/clean runs/noise-40 --arms auto
"""

import argparse
import csv
from pathlib import Path

from deepclo_tf.experiments.report import style

COLOURS = {"better": style.GOOD, "worse": style.BAD}


def judged_arms(comparison: Path, prefix: str) -> list[dict[str, str]]:
    with (comparison / "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    return [row for row in rows if row["difference_low"] and row["arm"].startswith(prefix)]


def plot(out: Path, comparisons: list[Path], prefix: str) -> None:
    rows = [(folder.name, row) for folder in comparisons for row in judged_arms(folder, prefix)]
    if not rows:
        raise SystemExit(f"No arm that starts with {prefix!r} has an interval yet.")
    with style.applied():
        figure, (ax,) = style.panels(1, 1, 0.3 * len(rows), extra=0.65)
        ax.axvline(0, color=style.INK, linewidth=1)
        for place, (_, row) in enumerate(rows):
            low, mean, high = (
                100 * float(row[f"difference{end}"]) for end in ("_low", "", "_high")
            )
            colour = COLOURS.get(row["verdict"], style.MUTED)
            ax.plot([low, high], [place, place], color=colour, linewidth=2.5)
            ax.plot(mean, place, "o", color=colour, markersize=7)
        labels = [style.literal(f"{name}: {row['arm']}", longest=60) for name, row in rows]
        ax.set_yticks(range(len(rows)), labels)
        ax.set_ylim(len(rows) - 0.5, -0.5)
        ax.set_xlabel("difference from the baseline in points, with its 95% interval")
        figure.savefig(out, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path, help="the .svg or .png file to write")
    parser.add_argument("comparisons", type=Path, nargs="+", help="folders of deepclo compare")
    parser.add_argument("--arms", default="", help="only the arms whose name starts like this")
    options = parser.parse_args()
    plot(options.out, options.comparisons, options.arms)
