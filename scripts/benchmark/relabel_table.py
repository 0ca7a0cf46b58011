"""Print the training table of docs/audit.md from the `summary.csv` files in docs/results/relabel.

Each is named DATA-LABELS.csv, and DATA-true.csv holds the runs on the true labels.
"""

import csv
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "docs/results/relabel"


def arms_of(path: Path) -> dict[str, dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return {row["arm"]: row for row in csv.DictReader(file)}


def row_of(path: Path) -> list[str]:
    arms, (data, labels) = arms_of(path), path.stem.split("-", 1)
    accuracy = {name: 100 * float(row["accuracy"]) for name, row in arms.items()}
    clean = 100 * float(arms_of(path.with_stem(f"{data}-true"))["shuffle"]["accuracy"])
    ends = ("difference", "difference_low", "difference_high")
    gain, low, high = (100 * float(arms["relabel"][key]) for key in ends)
    return [
        f"{data}, {labels.replace('-', ' ')}",
        *(
            f"{accuracy[arm]:.1f}" if arm in arms else ""
            for arm in ("shuffle", "drop:cleanlab", "relabel")
        ),
        f"{gain:+.1f} ({low:+.1f} to {high:+.1f})".replace("-", "−"),
        "" if labels == "true" else f"{gain / (clean - accuracy['shuffle']):.0%}",
        f"{100 * float(arms['relabel']['probe_accuracy']):.1f}",
    ]


def table() -> str:
    header = [
        "Labels",
        "`shuffle`",
        "Without cleanlab's flags",
        "`relabel`",
        "Its gain",
        "Won back",
    ]
    paths = sorted(FOLDER.glob("*.csv"), key=lambda path: path.stem.replace("-true", "-"))
    rows = [[*header, "The probe alone"], ["---"] * 7, *map(row_of, paths)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    print(table())
