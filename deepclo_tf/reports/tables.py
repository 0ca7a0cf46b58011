"""The tables of the report. One with no rows is left off the page."""

import numpy as np

from deepclo_tf import text
from deepclo_tf.costs import PURPOSES
from deepclo_tf.experiments import metrics
from deepclo_tf.experiments.records import ComparisonFolder, Record, RunFolder
from deepclo_tf.experiments.verdicts.results import Results, Runs
from deepclo_tf.reports.page import Table

_MOST_CLASSES = 20
_MOST_CLASSES_NAMED = 5


def scores(results: Results) -> Table:
    """The paper's Table 3."""

    def cell(runs: Runs, metric: str) -> str:
        scale, style = (1, ".3f") if metric == "loss" else (100, ".2f")
        known = [value for value in (runs.score(metric), runs.spread(metric)) if value is not None]
        return " ± ".join(format(scale * value, style) for value in known) or text.MISSING

    names = (*metrics.DECIDING, "loss")
    if (test := results.any_test) is None:
        return Table((), [])
    has_spread = any(len(runs.tests) > 1 for runs in results.every_arm)
    return Table(
        ("arm", *map(metrics.title_of, names)),
        [(runs.name, *(cell(runs, name) for name in names)) for runs in results.every_arm],
        f"Per cent, and loss in nats{': the mean ± the standard deviation of seeds' * has_spread}. "
        f"Precision, recall, F1 and AUC: {metrics.scope_of(test, results.plan['class_names'])}.",
    )


def recalls(results: Results) -> Table:
    if (test := results.any_test) is None:
        return Table((), [])
    scored, names = [runs for runs in results.arms if runs.tests], results.plan["class_names"]
    means = [
        np.array([each["per_class_recall"] for each in runs.tests.values()], float).mean(axis=0)
        for runs in scored
    ]
    shown = metrics.worst_classes(test, _MOST_CLASSES)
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
        ("arm", "spent on", "gradient steps", "examples forwarded", "seconds"),
        rows,
        "Means for one run. Besides training, an arm may pay for scoring, a teacher, the baseline "
        "that β is measured on, and discarded steps. The verdict's all-in seconds also cover what "
        "lies between these, such as building the model.",
    )


def never_served(results: Results) -> Table:
    names, rows = results.plan["class_names"], []
    for runs in results.every_arm:
        if (counts := unseen(runs)) is not None:
            most = [k for k in np.argsort(-counts, kind="stable") if counts[k]]
            named = [f"{names[k]} ({text.amount(counts[k])})" for k in most[:_MOST_CLASSES_NAMED]]
            rows.append((runs.name, text.amount(counts.sum()), text.listed(named) or text.MISSING))
    return Table(
        ("arm", "never served", "classes with the most"),
        rows,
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
        return text.percent(validation[results.metric]) if validation else "diverged"

    rates, folder = results.plan["learning_rates"], ComparisonFolder(results.path)
    rows = [
        (
            runs.name,
            *(cell(folder.trial(runs.name, rate)) for rate in rates),
            text.number(learning_rate(runs), "g"),
        )
        for runs in (results.every_arm if rates else ())
    ]
    return Table(
        ("arm", *(f"{rate:g}" for rate in rates), "rate used"),
        rows,
        f"Validation {metrics.title_of(results.metric)} at each learning rate tried.",
    )


def learning_rate(runs: Runs) -> float | None:
    return next((run.config()["settings"]["learning_rate"] for run in runs.folders.values()), None)


def settings(plan: Record) -> dict[str, str]:
    return {
        name: text.listed(value) if isinstance(value, list) else str(value)
        for name, value in plan["settings"].items()
        if value not in (None, [])
    }
