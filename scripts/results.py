"""Rewrite the docs' tables and figures from the measurements in docs/results.

A table stands between `<!-- table NAME -->` and `<!-- end -->`, and NAME is a function here.
"""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from deepclo_tf.reports import plots, style

DOCS = Path(__file__).parents[1] / "docs"
Row = dict[str, str]
Table = list[list[str]]

# Each has a comparison of this name under the default recipe, and NAME-quick under that one.
# NAME-quick-long holds any further budget.
WORKLOADS = {
    "cifar": "CIFAR-10",
    "flowers": "Flowers, 128 px",
    "resnet20": "`resnet20`",
    "mobilenet": "`mobilenet_v1`",
}
AUDITED = {"cifar": "CIFAR-10", "flowers": "Flowers"}
DOMAINS = {"signs": "Signs", "tiles": "Tiles", "flowers": "Flowers", "fashion": "Fashion-MNIST"}
METHODS = {"logistic": "Logistic regression", "plain": "Plain Keras", "finetune": "`finetune`"}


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


def curve(name: str, arm: str, column: str) -> list[tuple[float, float]]:
    """Return the cost and the score of an arm at each of its budgets, the shortest first."""
    names = [path.stem for path in (DOCS / "results").glob(f"{name}-long.csv")]
    arms = [pair for each in (name, *names) for pair in arms_of(each).items()]
    rows = [row for each, row in arms if each.partition(",")[0] == arm]
    rows.sort(key=lambda row: float(row["steps"]))
    return [(float(row[column]), score(row)) for row in rows]


def cost_to_reach(points: list[tuple[float, float]], target: float) -> tuple[str, float]:
    """Return the least cost, interpolated in its logarithm, after "", "under " or "over "."""
    costs, scores = np.transpose(points)
    if scores[0] >= target:
        return "under ", costs[0]
    if scores.max() < target:
        return "over ", costs[-1]
    first = np.argmax(scores >= target)
    between = slice(first - 1, first + 1)
    return "", float(np.exp(np.interp(target, scores[between], np.log(costs[between]))))


def share_of_steps(name: str) -> str:
    rival = arms_of(name)["shuffle"]
    bound, steps = cost_to_reach(curve(f"{name}-quick", "shuffle", "steps"), score(rival))
    return f"{bound}{steps / float(rival['steps']):.2f}"


def speed_up(name: str, arm: str) -> str:
    rival = arms_of(name)["shuffle"]
    bound, seconds = cost_to_reach(curve(f"{name}-quick", arm, "seconds"), score(rival))
    opposite = {"under ": "over ", "over ": "under "}.get(bound, "")
    return f"{opposite}{float(rival['seconds']) / seconds:.1f}"


def time_saved() -> Table:
    rows = [
        ["Case", "Seeds", "The rival", "`quick`: share of its steps", "Speed-up", "With `fast`"]
    ]
    for name, title in WORKLOADS.items():
        rival = arms_of(name)["shuffle"]
        took = "{:.1f} in {} steps and {} s".format(score(rival), *cost(rival))
        speeds = [speed_up(name, arm) for arm in ("shuffle", "fast")]
        rows.append([title, rival["seeds"], took, share_of_steps(name), *speeds])
    return rows


def under_quick() -> Table:
    cases = {"cifar": "CIFAR-10", "flowers": "Flowers", "papers": "10,000 of CIFAR-10"}
    rows = []
    for name, title in cases.items():
        header, *arms = _arms(f"{name}-quick")
        arms = [row for row in arms if "steps=" not in row[0]]
        rows += [[title * (place == 0), *row] for place, row in enumerate(arms)]
    return [["Data", *header], *rows]


def advice() -> Table:
    plain, faster = (arms_of("flowers-quick")[arm] for arm in ("shuffle", "fast"))
    return [
        ["Your problem", "Try", "What it gave", "What it costs"],
        [
            "Wrong labels",
            "[`relabel`](audit.md#training-on-an-audit)",
            f"{difference(arms_of('relabel')['relabel'])} points on CIFAR-10 with people's labels",
            "One forward pass of a pretrained network, which is cached",
        ],
        [
            "Wrong labels, and no pretrained network suits the images",
            "[`auto`](#auto)",
            f"{difference(arms_of('next')['auto'])} points where the mistakes follow a pattern",
            "About shuffling's time",
        ],
        [
            "A new network takes too long to train",
            "[`--recipe quick`](command-line.md#recipes), which is no curriculum",
            f"The same accuracy in {share_of_steps('flowers')} of the steps on flowers",
            "Slower steps, most of all for a wide network on a CPU",
        ],
        [
            "It still does, and the images are photos",
            "[`fast`](#fast) as well",
            f"{difference(faster)} points on flowers at 128 pixels",
            f"{float(faster['seconds']) / float(plain['seconds']):.0%} of the time",
        ],
    ]


def _arms(name: str) -> Table:
    rows = [["Arm", "Accuracy", "Difference", "Steps", "Seconds"]]
    for arm, row in arms_of(name).items():
        title = arm if " " in arm else f"`{arm}`"
        rows.append([title, f"{score(row):.1f}", difference(row), *cost(row)])
    return rows


def relabel() -> Table:
    return _arms("relabel")


def auto() -> Table:
    return _arms("next")


def meta_weights() -> Table:
    # The two comparisons share their baseline's scores, but not its seconds.
    return [row[:-1] for row in (*_arms("meta"), _arms("meta-net")[-1])]


def runs_of(name: str) -> pd.DataFrame:
    return pd.read_csv(DOCS / "results" / f"{name}.csv")


def shown(value: float, form: str) -> str:
    return "" if np.isnan(value) else format(value, form).replace("-", "−")


def audit() -> Table:
    shares = {"wrong": "Wrong", "estimated": "Estimated", "audit_flagged": "Flagged"}
    scores = {"audit_f1": "F1", "cleanlab_best_f1": "cleanlab's F1"}
    scores |= {"audit_ap": "Average precision", "cleanlab_best_ap": "cleanlab's"}
    rows = [["Labels", *shares.values(), *scores.values()]]
    means = runs_of("audit").groupby(["data", "labels"], sort=False).mean()
    for (data, labels), row in means.iterrows():
        cells = [shown(row[key], ".1%" if key in shares else ".3f") for key in shares | scores]
        rows.append([f"{AUDITED[data]}, {labels}", *cells])
    return rows


def hard_cases() -> Table:
    rows = [["Case", "Examples", "Wrong", "Found", "False flags", "Worst class", "Points"]]
    forms = {"found": ".1f", "false": ".1f", "worst_class": ".0%", "points": "+.1f"}
    means = runs_of("audit-hard").dropna(subset="audit_found").groupby("case", sort=False).mean()
    for case, row in means.iterrows():
        pairs = (
            [shown(row[f"{method}_{key}"], form) for method in ("audit", "cleanlab")]
            for key, form in forms.items()
        )
        cells = ["{} ({})".format(*pair) * any(pair) for pair in pairs]
        rows.append([case.capitalize(), f"{row.examples:,.0f}", f"{row.wrong:.0f}", *cells])
    return rows


def simulation() -> Table:
    draws = runs_of("audit-simulation")
    draws["harm"] = draws["false"] / (draws.examples - draws.wrong)
    rows = [["Wrong labels", "Draws", "Declined", "Found", "Most true labels flagged"]]
    for is_many, part in draws.groupby(draws.share > 0.1):
        shares = [(part.judged == 0).mean(), part.found.sum() / part.wrong.sum()]
        cells = [*(f"{share:.0%}" for share in shares), f"{part.harm.max():.1%}"]
        rows.append(["20% or 40%" if is_many else "Up to 10%", str(len(part)), *cells])
    return rows


def mean_and_range(accuracies: pd.Series) -> str:
    low, high = 100 * accuracies.min(), 100 * accuracies.max()
    return f"{100 * accuracies.mean():.1f}" + f" ({low:.1f} to {high:.1f})" * (len(accuracies) > 1)


def fine_tuning() -> Table:
    runs = runs_of("finetune")
    rows = [["Data", "Wrong labels", *METHODS.values(), "Fine-tuning won"]]
    for name, title in DOMAINS.items():
        for wrong, each in runs[runs.data == name].groupby("wrong"):
            scores = [mean_and_range(each.accuracy[each.method == method]) for method in METHODS]
            won = each.winner.dropna().str.startswith("fine-tuning")
            rows.append(
                [title * (not wrong), f"{wrong:.0%}", *scores, f"{won.sum()} of {len(won)}"]
            )
    return rows


def held_out() -> Table:
    runs = runs_of("finetune").query("method == 'finetune' and wrong == 0")
    means = 100 * runs.groupby("data")[["printed", "low", "high", "accuracy"]].mean()
    rows = [["Data", "Printed, with its 95% interval", "On new images"]]
    for name, title in DOMAINS.items():
        printed, low, high, new = means.loc[name]
        rows.append([title, f"{printed:.1f} ({low:.1f} to {high:.1f})", f"{new:.1f}"])
    return rows


def with_tables(page: str) -> str:
    def table(match: re.Match[str]) -> str:
        header, *rows = globals()[match[1]]()
        lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
        return "\n".join([f"<!-- table {match[1]} -->", "", *lines, "", "<!-- end -->"])

    return re.sub(r"<!-- table (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


def accuracy_against_seconds() -> Figure:
    figure, axes = style.panels(2, 2, 3)
    lines = {
        "default recipe": ("", "shuffle"),
        "quick": ("-quick", "shuffle"),
        "quick, with fast": ("-quick", "fast"),
    }
    for ax, name in zip(axes, ("cifar", "flowers"), strict=True):
        for place, (label, (recipe, arm)) in enumerate(lines.items()):
            seconds, scores = np.transpose(curve(name + recipe, arm, "seconds"))
            ax.plot(seconds, scores / 100, label=label, **style.look(place))
        ax.set(title=WORKLOADS[name], xlabel="all-in seconds", ylabel="test accuracy", xlim=0)
        plots.in_percent(ax)
    style.add_legend(figure, *axes[0].get_legend_handles_labels())
    return figure


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
    with style.applied():
        accuracy_against_seconds().savefig(DOCS / "figures/seconds.svg", metadata={"Date": None})
