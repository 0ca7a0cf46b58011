"""The tables of the report, of which one with no rows is left off the page, and summary.csv.

`summary.csv` has a row for each arm and budget, with means over the seeds.

- `arm` and `verdict` come first. `seeds` counts the runs that are over, and `diverged` those of
  them that diverged.
- The verdict rests on `metric`, `against`, `difference`, `difference_low` and `difference_high`.
- `accuracy`, `accuracy_sd` and so on are each test metric and its standard deviation.
- `steps` are those that the model kept. `total_steps`, `examples_forwarded` and `seconds` are the
  whole cost, and `training_steps` to `discarded_seconds` divide it by purpose.
- `equal_steps` and `equal_seconds` are what the baseline needs to score the same, or a bound such
  as `>2400`. `speed_up` is those seconds over the arm's own. Each also has `_low` and `_high`.
- `clock_noise` is the factor within which a ratio of seconds means nothing.
- `device`, `never_served` and `learning_rate` are the runs' own.
- `probe_accuracy` is, for an arm with an audit, the test accuracy of the audit's classifier alone.
- `repaired_test_labels` counts those that a model had repaired. It is 0 unless an earlier release
  began the folder, and a note then says that the scores are flattering.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from deepclo_tf import files, text
from deepclo_tf.comparisons import Arm, Summary
from deepclo_tf.comparisons.judging import unjudged
from deepclo_tf.comparisons.results import Results, Runs
from deepclo_tf.comparisons.statistics import Equivalent
from deepclo_tf.costs import PURPOSES
from deepclo_tf.pages import Table
from deepclo_tf.recipes import metrics
from deepclo_tf.reports.style import MOST_CLASSES
from deepclo_tf.runs.records import Record, RunFolder

_MOST_CLASSES_NAMED = 5


def scores(results: Results) -> Table:
    """The paper's Table 3."""

    def cell(runs: Runs, metric: str) -> str:
        scale, style = (1, ".3f") if metric == "loss" else (100, ".2f")
        if results.by_class is None:
            scale, style = 1, ".4g"
        known = [value for value in (runs.score(metric), runs.spread(metric)) if value is not None]
        return " ± ".join(format(scale * value, style) for value in known) or text.MISSING

    names = results.metric_names
    if results.any_test is None:
        return Table((), [])
    has_spread = any(len(runs.tests) > 1 for runs in results.every_arm)
    spread = ": the mean ± the standard deviation of seeds" * has_spread
    caption = f"As the model's own evaluate gives them{spread}."
    if test := results.by_class:
        scope = metrics.scope_of(test, results.plan["class_names"])
        caption = f"Per cent, and loss in nats{spread}. Precision, recall, F1 and AUC: {scope}."
    return Table(
        ("arm", *map(metrics.title_of, names)),
        [(runs.name, *(cell(runs, name) for name in names)) for runs in results.every_arm],
        caption,
    )


def recalls(results: Results) -> Table:
    if (test := results.by_class) is None:
        return Table((), [])
    scored, names = [runs for runs in results.arms if runs.tests], results.plan["class_names"]
    means = [
        np.array([each["per_class_recall"] for each in runs.tests.values()], float).mean(axis=0)
        for runs in scored
    ]
    shown = metrics.worst_classes(test, MOST_CLASSES)
    sizes = np.sum(test["confusion_matrix"], axis=1)
    return Table(
        ("class", "test images", *(runs.name for runs in scored)),
        [(names[k], f"{sizes[k]:,}", *(text.percent(mean[k]) for mean in means)) for k in shown],
        f"The {len(shown)} of {len(names)} classes of lowest recall." * (len(shown) < len(names)),
    )


def costs(results: Results) -> Table:
    rows = []
    for runs in results.every_arm:
        for purpose in PURPOSES if runs.results else ():
            spent = [runs.spent_on(purpose, unit) for unit in ("steps", "examples", "seconds")]
            if purpose == "training" or any(spent):
                name = runs.name if purpose == "training" else ""
                rows.append((name, purpose, *map(text.amount, spent)))
    return Table(
        ("arm", "spent on", "steps", "examples", "seconds"),
        rows,
        "The mean cost of one run. Besides training, an arm may pay for scoring examples, for a "
        "teacher, for the ordinary training that a fitness check compares with, and for steps that "
        "it undoes. The verdict's seconds also cover the rest, such as building the model.",
    )


def never_served(results: Results) -> Table:
    names, rows = results.plan["class_names"], []
    for runs in results.every_arm:
        if (counts := unseen(runs)) is not None:
            most = [k for k in np.argsort(-counts, kind="stable") if counts[k]]
            shown = most[:_MOST_CLASSES_NAMED] if names else []
            named = [f"{names[k]} ({text.amount(counts[k])})" for k in shown]
            rows.append((runs.name, text.amount(counts.sum()), text.listed(named) or text.MISSING))
    return Table(
        ("arm", "never trained on", "classes with the most"),
        rows if any(count != "0" for _, count, _ in rows) else [],
        "Training examples that no step saw, as a mean over seeds.",
    )


def unseen(runs: Runs) -> np.ndarray | None:
    """Return the mean count of never-served examples in each class."""
    counts = [each["never_served"] for each in runs.results.values() if each["never_served"]]
    return np.mean(counts, axis=0) if counts else None


def decisions(results: Results) -> Table:
    rows = [
        (
            runs.name,
            str(seed),
            f"{each['step']:,}",
            each["measure"],
            "not finite" if each["omega"] is None else f"{each['omega']:.3f}",
            each["signal"],
        )
        for runs in results.arms
        for seed, result in runs.results.items()
        for each in result["decisions"]
    ]
    return Table(("arm", "seed", "step", "measure", "ω", "signal"), rows)


def tuning(results: Results) -> Table:
    def cell(trial: RunFolder) -> str:
        if not trial.is_over:
            return text.MISSING
        validation = trial.result()["validation"]
        return results.scale.score(validation[results.metric]) if validation else "diverged"

    rates = results.plan["learning_rates"]
    rows = [
        (
            runs.name,
            *(cell(runs.trials[rate]) for rate in rates),
            text.number(learning_rate(runs), "g"),
        )
        for runs in (results.every_arm if rates else ())
    ]
    return Table(
        ("arm", *(f"{rate:g}" for rate in rates), "rate used"),
        rows,
        f"Validation {metrics.title_of(results.metric)} at each learning rate tried."
        + " Some of its labels are wrong on purpose." * bool(results.label_noise),
    )


def learning_rate(runs: Runs) -> float | None:
    return next((run.config()["settings"]["learning_rate"] for run in runs.folders.values()), None)


def subject(settings: Record) -> list[str]:
    """Return the data, whatever changed it, and the model, for the heading."""
    kind = "the next class" if settings.get("noise_kind") == "next" else "another class at random"
    # A setting's words, and the value at which it changes nothing.
    phrases: dict[str, tuple[str, Any]] = {
        "data": ("{}", None),
        "labels": ("labels from {}", None),
        "test_data": ("tested on {}", None),
        "label_noise": (f"{{:.4g}}% of labels changed to {kind}", 0),
        "imbalance": ("classes thinned to an imbalance of {:g}", 1),
        "augment": ("augmentation: {}", None),
        "image_size": ("resized to {}", None),
        "value_range": ("values from {} as black to white", None),
        "skip_bad_images": ("unreadable images left out", False),
        "patch_size": ("patches of {} reordered", None),
        "fixres_size": ("trained on crops of {}", None),
        "model": ("{}", None),
        "weights": ("weights: {}", "random"),
    }
    labels = settings.get("labels")
    shown = settings | {
        "labels": text.listed(labels) if isinstance(labels, list) else labels,
        "label_noise": 100 * settings.get("label_noise", 0),
        "image_size": "×".join(map(str, settings.get("image_size") or ())) or None,
        "value_range": " to ".join(f"{end:g}" for end in settings.get("value_range") or ()) or None,
    }
    return [
        phrase.format(shown[name])
        for name, (phrase, neutral) in phrases.items()
        if shown.get(name) not in (None, neutral)
    ]


def settings(plan: Record) -> dict[str, str]:
    """Return the settings that were used, but not the names of the columns in a user's table."""
    return {
        name: text.listed(value) if isinstance(value, list) else str(value)
        for name, value in plan["settings"].items()
        if value not in (None, []) and not name.endswith("_column")
    }


def write_summary(path: Path, results: Results, summary: Summary) -> None:
    table = columns(results, summary)
    files.write_csv(path, list(table), zip(*table.values(), strict=True))


def columns(results: Results, summary: Summary) -> dict[str, list[Any]]:
    """Return the columns of summary.csv, with a row for each arm and budget."""
    pairs = zip(results.every_arm, every_arm(results, summary), strict=True)
    rows = [_row(runs, arm, results) for runs, arm in pairs]
    return {name: [row[name] for row in rows] for name in rows[0]}


def every_arm(results: Results, summary: Summary) -> list[Arm]:
    """Return the summary's arms, then the baseline's other budgets, which have no verdict."""
    judged = {arm.name: arm for arm in summary.arms}
    return [judged.get(runs.name) or unjudged(runs, results.metric) for runs in results.every_arm]


def _row(runs: Runs, arm: Arm, results: Results) -> dict[str, Any]:
    low, high = arm.interval or (None, None)
    row: dict[str, Any] = {"arm": arm.name, "verdict": arm.verdict, "seeds": arm.seeds}
    row |= {"diverged": len(runs.diverged), "metric": results.metric, "against": arm.against}
    row |= {"difference": arm.difference, "difference_low": low, "difference_high": high}
    for name in results.metric_names:
        row |= {name: runs.score(name), f"{name}_sd": runs.spread(name)}
    row |= {
        unit: runs.cost(unit) for unit in ("steps", "total_steps", "examples_forwarded", "seconds")
    }
    for purpose in PURPOSES:
        for unit in ("steps", "examples", "seconds"):
            row[f"{purpose}_{unit}"] = runs.spent_on(purpose, unit)
    row |= _with_interval("equal_steps", arm.equal_steps)
    row |= _with_interval("equal_seconds", arm.equal_seconds)
    counts = unseen(runs)
    row["never_served"] = None if counts is None else float(counts.sum())
    row |= {"learning_rate": learning_rate(runs), "probe_accuracy": runs.probe_accuracy}
    row |= _with_interval("speed_up", arm.speed_up)
    row |= {"clock_noise": arm.clock_noise, "device": " and ".join(results.devices) or None}
    return row | {"repaired_test_labels": results.repaired_labels.get("test", 0)}


def _with_interval(name: str, found: Equivalent | None) -> dict[str, Any]:
    ends = {name: "estimate", f"{name}_low": "low", f"{name}_high": "high"}
    return {key: found and _budget(getattr(found, end), found) for key, end in ends.items()}


def _budget(value: float, found: Equivalent) -> float | str:
    return {-math.inf: f"<{found.shortest:g}", math.inf: f">{found.longest:g}"}.get(value, value)
