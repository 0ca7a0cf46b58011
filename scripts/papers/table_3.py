import collections
import csv
import itertools
import statistics
from collections.abc import Iterator
from pathlib import Path

from protocol import Protocol, compare, finished_runs, label, run, syllabus

METRICS = ("precision", "recall", "f1", "auc", "accuracy")
COLUMNS = ("source", "model", "arm", "steps", "seeds", *METRICS)
with Path(__file__).with_name("table_3_published.csv").open(encoding="utf-8") as file:
    PUBLISHED = {
        model: list(rows)
        for model, rows in itertools.groupby(csv.DictReader(file), lambda row: row["model"])
    }

FULL = Protocol(["cats_vs_dogs"], list(PUBLISHED), seeds=5, image_size=224)
REDUCED = Protocol(["cats_vs_dogs"], ["small_cnn"], steps=2000, seeds=3, image_size=32)


def table_3(protocol: Protocol, out: Path) -> None:
    """Deep-CLO, Table 3: metrics on cats and dogs, at the paper's budgets and at equal ones."""
    rows = []
    for data, model in itertools.product(protocol.data, protocol.models):
        # A network that the paper lacks stands in for MobileNet.
        published = PUBLISHED.get(model, PUBLISHED["mobilenet_v1"])
        baseline_steps, syllabus_steps = (int(row["steps"]) for row in published)
        steps = protocol.steps or baseline_steps
        others = {round(steps * syllabus_steps / baseline_steps)} - {steps}
        folder = compare(
            protocol,
            out,
            data=data,
            model=model,
            curricula=[syllabus("mi"), *(f"{syllabus('mi')},steps={n}" for n in others)],
            steps=steps,
            budgets=list(others),
            positive_class="cat",
        )
        rows += [{"source": "published", **row} for row in published]
        rows += [{"source": label(data), "model": model, **row} for row in measured(folder)]
    write(rows, out / "table_3.csv")


def measured(comparison: Path) -> Iterator[dict[str, object]]:
    """Yield the test metrics of each arm and budget, as means over seeds."""
    tests = collections.defaultdict(list)
    for result in finished_runs(comparison).values():
        tests[result["steps"], result["curriculum"].partition(",")[0]].append(result["test"])
    for (steps, arm), seeds in sorted(tests.items()):
        means = {name: f"{statistics.mean(test[name] for test in seeds):.3f}" for name in METRICS}
        yield {"arm": arm, "steps": steps, "seeds": len(seeds), **means}


def write(rows: list[dict[str, object]], path: Path) -> None:
    table = [COLUMNS, *([str(row.get(column, "")) for column in COLUMNS] for row in rows)]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(table)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print()
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(f"Table: {path}")


if __name__ == "__main__":
    run(table_3, full=FULL, reduced=REDUCED)
