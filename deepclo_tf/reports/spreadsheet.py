"""summary.csv: a row for each arm, with numbers unrounded. docs/verdicts.md lists the columns."""

import math
from pathlib import Path
from typing import Any

from deepclo_tf import files
from deepclo_tf.costs import PURPOSES
from deepclo_tf.experiments import metrics
from deepclo_tf.experiments.verdicts import Arm, Summary
from deepclo_tf.experiments.verdicts.judging import unjudged
from deepclo_tf.experiments.verdicts.results import COSTS, Results, Runs
from deepclo_tf.experiments.verdicts.statistics import Equivalent
from deepclo_tf.reports import tables


def write_summary(path: Path, results: Results, summary: Summary) -> None:
    judged = {arm.name: arm for arm in summary.arms}
    rows = [
        _row(runs, judged.get(runs.name) or unjudged(runs, results.metric), results.metric)
        for runs in results.every_arm
    ]
    files.write_csv(path, list(rows[0]), [list(row.values()) for row in rows])


def _row(runs: Runs, arm: Arm, metric: str) -> dict[str, Any]:
    low, high = arm.interval or (None, None)
    row: dict[str, Any] = {"arm": arm.name, "verdict": arm.verdict, "seeds": arm.seeds}
    row |= {"diverged": len(runs.diverged), "metric": metric, "against": arm.against}
    row |= {"difference": arm.difference, "difference_low": low, "difference_high": high}
    for name in (*metrics.DECIDING, "loss"):
        row |= {name: runs.score(name), f"{name}_sd": runs.spread(name)}
    row |= {unit: runs.cost(unit) for unit in ("steps", *COSTS)}
    for purpose in PURPOSES:
        for unit in ("steps", "examples", "seconds"):
            row[f"{purpose}_{unit}"] = runs.spent_on(purpose, unit)
    for name, found in (("equal_steps", arm.equal_steps), ("equal_seconds", arm.equal_seconds)):
        for suffix, end in (("", "estimate"), ("_low", "low"), ("_high", "high")):
            row[name + suffix] = found and _budget(getattr(found, end), found)
    unseen = tables.unseen(runs)
    row["never_served"] = None if unseen is None else float(unseen.sum())
    return row | {"learning_rate": tables.learning_rate(runs)}


def _budget(value: float, found: Equivalent) -> float | str:
    return {-math.inf: f"<{found.shortest:g}", math.inf: f">{found.longest:g}"}.get(value, value)
