"""Rewrite the docs' tables and figures from the `summary.csv` files in docs/results.

A table stands between `<!-- table NAME -->` and `<!-- end -->`, and NAME is a function here.
"""

import csv
import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from deepclo_tf.reports import plots, style

DOCS = Path(__file__).parents[1] / "docs"
Row = dict[str, str]
Table = list[list[str]]

WORKLOADS = {"flowers-new": "Flowers, 128 px", "cifar": "CIFAR-10"}
AUTO_CASES = {
    "cifar": "CIFAR-10",
    "uniform": "40% of labels to any other class",
    "next": "40% to the next class",
}
LEAGUE = {"true": "True labels", "human": "Human labels", "imbalance": "Imbalance"}


def arms_of(name: str) -> dict[str, Row]:
    with (DOCS / "results" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return {row["arm"]: row for row in csv.DictReader(file)}


def score(row: Row) -> float:
    return 100 * float(row[row["metric"]])


def interval(row: Row) -> list[float]:
    return [100 * float(row[f"difference{end}"]) for end in ("", "_low", "_high")]


def difference(row: Row) -> str:
    """Return it with its interval, in bold if that excludes zero."""
    if not row["difference_low"]:
        return row["verdict"] * (row["verdict"] == "diverged")
    mean, low, high = interval(row)
    bold = "**" * (row["verdict"] in ("better", "worse"))
    return f"{bold}{mean:+.1f}{bold} ({low:+.1f} to {high:+.1f})".replace("-", "−")


def whole(row: Row, column: str) -> str:
    return f"{float(row[column]):,.0f}"


def cost(row: Row) -> list[str]:
    return [whole(row, "total_steps"), whole(row, "seconds")]


def speed_up(row: Row) -> str:
    def spelt(value: str) -> str:
        bound = {"<": "under ", ">": "over "}.get(value[0], "")
        return f"{bound}{float(value.lstrip('<>')):.2f}"

    values = [row[f"speed_up{end}"] for end in ("", "_low", "_high")]
    return "{} ({} to {})".format(*map(spelt, values)) if all(values) else ""


def fast() -> Table:
    rows = [["Data", "Arm", "Seeds", "Accuracy", "Difference", "Steps", "Seconds", "Speed-up"]]
    for name, title in WORKLOADS.items():
        for arm, row in arms_of(name).items():
            if arm != "auto" and not arm.startswith("shuffle,"):
                first = [title * (arm == "shuffle"), f"`{arm}`", row["seeds"], f"{score(row):.1f}"]
                rows.append([*first, difference(row), *cost(row), speed_up(row)])
    return rows


def auto() -> Table:
    rows = [["Case", "Seeds", "`shuffle`", "`auto`", "Difference", "Won back", "Steps", "Seconds"]]
    for name, title in AUTO_CASES.items():
        plain, ours = (arms_of(name)[arm] for arm in ("shuffle", "auto"))
        won = ""
        if name not in WORKLOADS:
            clean = arms_of("cifar")[f"shuffle,steps={float(plain['steps']):.0f}"]
            won = f"{interval(ours)[0] / (score(clean) - score(plain)):.0%}"
        scores = [f"{score(plain):.1f}", f"{score(ours):.1f}", difference(ours), won]
        costs = map(" and ".join, zip(cost(plain), cost(ours), strict=True))
        rows.append([title, ours["seeds"], *scores, *costs])
    return rows


def pooled_margin(table: dict[str, Row]) -> float:
    """Return the half-width of 95% intervals that hold together, from the spread of all arms."""
    rows = [row for row in table.values() if row[row["metric"]]]
    spread = 100 * np.sqrt(np.mean([float(row[f"{row['metric']}_sd"]) ** 2 for row in rows]))
    seeds = min(int(row["seeds"]) for row in rows)
    t = stats.t.ppf(1 - 0.025 / (len(table) - 1), len(rows) * (seeds - 1))
    return float(t * spread * np.sqrt(2 / seeds))


def league() -> Table:
    tables = [arms_of(f"league/{name}") for name in LEAGUE]
    rows = [["Arm", *(cell for title in LEAGUE.values() for cell in (title, "Seconds"))]]
    rows.append(
        [
            "`shuffle`",
            *(
                c
                for t in tables
                for c in (f"{score(t['shuffle']):.1f}%", whole(t["shuffle"], "seconds"))
            ),
        ]
    )
    for arm in ["shuffle:weighted", *list(tables[0])[1:]]:
        rows.append([f"`{arm.partition(',')[0]}`"])
        for table in tables:
            rows[-1] += _placing(table, arm) if arm in table else ["", ""]
    return rows


def _placing(table: dict[str, Row], arm: str) -> list[str]:
    if table[arm]["verdict"] == "diverged":
        return ["diverged", ""]
    gain, margin = score(table[arm]) - score(table["shuffle"]), pooled_margin(table)
    bold = "**" * (abs(gain) > margin)
    return [
        f"{bold}{round(gain, 1) + 0.0:+.1f}{bold} ± {margin:.1f}".replace("-", "−"),
        whole(table[arm], "seconds"),
    ]


def relabel() -> Table:
    """Each file is named DATA-LABELS.csv, and DATA-true.csv holds the runs on the true labels."""
    shown = {
        "shuffle": "`shuffle`",
        "drop:cleanlab": "Without cleanlab's flags",
        "relabel": "`relabel`",
    }
    rows = [["Labels", *shown.values(), "Its gain", "Won back", "The probe alone"]]
    names = (path.stem for path in DOCS.glob("results/relabel/*.csv"))
    for name in sorted(names, key=lambda name: name.replace("-true", "-")):
        arms, (data, labels) = arms_of(f"relabel/{name}"), name.split("-", 1)
        lost = score(arms_of(f"relabel/{data}-true")["shuffle"]) - score(arms["shuffle"])
        rows.append(
            [
                f"{data}, {labels.replace('-', ' ')}",
                *(f"{score(arms[arm]):.1f}" if arm in arms else "" for arm in shown),
                difference(arms["relabel"]),
                f"{interval(arms['relabel'])[0] / lost:.0%}" if lost else "",
                f"{100 * float(arms['relabel']['probe_accuracy']):.1f}",
            ]
        )
    return rows


def with_tables(page: str) -> str:
    def table(match: re.Match[str]) -> str:
        header, *rows = globals()[match[1]]()
        lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
        return "\n".join([f"<!-- table {match[1]} -->", "", *lines, "", "<!-- end -->"])

    return re.sub(r"<!-- table (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


def accuracy_against_seconds() -> Figure:
    shown = WORKLOADS.items()
    figure, axes = style.panels(len(shown), len(shown), 3)
    for ax, (name, title) in zip(axes, shown, strict=True):
        points = {arm: (float(r["seconds"]), score(r) / 100) for arm, r in arms_of(name).items()}
        budgets = sorted(point for arm, point in points.items() if arm.startswith("shuffle"))
        ax.plot(*zip(*budgets, strict=True), "o-", color=style.INK, label="shuffle")
        for place, arm in enumerate(["fast", "auto"], 1):
            if arm in points:
                ax.plot(*points[arm], "o", color=style.look(place)["color"], ms=9, label=arm)
        ax.set(title=title, xlabel="all-in seconds", xlim=(0, None))
        ax.legend()
        plots.in_percent(ax)
    return figure


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
    with style.applied():
        accuracy_against_seconds().savefig(DOCS / "figures/seconds.svg", metadata={"Date": None})
