"""The findings in words, for the terminal and the report alike."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from deepclo_tf import text
from deepclo_tf.experiments import metrics
from deepclo_tf.experiments.verdicts.statistics import (
    BETTER,
    NO_VERDICT,
    UNDETECTED,
    WORSE,
    Equivalent,
)

if TYPE_CHECKING:
    from deepclo_tf.experiments.verdicts.findings import Arm, Summary

IS_BASELINE = "baseline"
DIVERGED = "diverged"


def as_text(summary: Summary) -> str:
    metric = metrics.title_of(summary.metric)
    header = ("arm", metric, "difference", "95% interval", "steps", "examples", "seconds")
    rows = [header, *((arm.name, *cells(arm, summary)) for arm in summary.arms)]
    parts = [text.table(rows, "<>>>>>>") + "\n" + text.paragraph(legend(summary))]
    for arm in summary.arms:
        if arm.verdict != IS_BASELINE:
            lines = [text.paragraph(f"{arm.name}: {arm.verdict}", rest="    ")]
            lines += [text.paragraph(line, "  ", "  ") for line in explanation(arm, summary)]
            parts.append("\n".join(lines))
    if summary.notes:
        parts.append("\n".join(map(text.paragraph, summary.notes)))
    if summary.report.exists():
        parts.append(f"Report: {summary.report}")
    return "\n\n".join(parts)


def cells(arm: Arm, summary: Summary) -> tuple[str, ...]:
    """Return an arm's score, difference, interval, steps, examples and seconds."""
    return (
        DIVERGED if arm.verdict == DIVERGED else text.percent(arm.score),
        text.points(arm.difference) + ("*" if _has_other_rival(arm, summary) else ""),
        _span(arm.interval) if arm.interval else text.MISSING,
        *map(text.amount, (arm.steps, arm.examples, arm.seconds)),
    )


def legend(summary: Summary) -> str:
    others = {arm.against for arm in summary.arms if _has_other_rival(arm, summary)}
    starred = "".join(f" (* from {name})" for name in others)
    return (
        f"Test means over seeds. Differences are points from {summary.arms[0].name}{starred}. "
        "Costs are all-in, for one run."
    )


def headline(summary: Summary) -> str:
    """Return the whole comparison in one sentence."""
    baseline, *arms = summary.arms
    verdicts = [arm.verdict for arm in arms]
    if baseline.verdict == DIVERGED:
        return "The baseline diverged, so there is no verdict"
    if set(verdicts) <= {NO_VERDICT}:
        return "No verdict"
    winners = [arm for arm in arms if arm.verdict == BETTER]
    if not winners:
        # An arm that beat the baseline but not the weighted one is no winner, yet it did beat it.
        rivals = dict.fromkeys(arm.against for arm in arms if arm.against)
        beaten = " and ".join(rivals) or baseline.name
        return f"No arm is detectably better than {beaten}{' so far' * (NO_VERDICT in verdicts)}"
    who = f"{winners[0].name} is" if len(winners) == 1 else f"{len(winners)} arms are"
    all_cost_more = all((arm.examples or 0) > (baseline.examples or 0) * 1.05 for arm in winners)
    return f"{who} better than {baseline.name}{', at a higher cost' * all_cost_more}"


def explanation(arm: Arm, summary: Summary) -> list[str]:
    """Return the sentences that go with an arm's verdict."""
    sentences = []
    if arm.difference is not None:
        rival = next(each for each in summary.arms if each.name == arm.against)
        sentences.append(
            f"{text.points(arm.difference)} points against {rival.name}{_cost(arm, rival)}."
        )
    if arm.verdict == UNDETECTED and arm.interval:
        margin = text.points((arm.interval[1] - arm.interval[0]) / 2, ".2f")
        sentences.append(f"A difference under {margin} points could not have been seen.")
    if arm.equal_steps and (arm.equal_steps.low, arm.equal_steps.high) == (-math.inf, math.inf):
        sentences.append("It may equal the baseline at any of the budgets run.")
    elif arm.equal_steps and arm.equal_seconds:
        sentences += [
            f"It equals the baseline at {_budget(arm.equal_steps, 'steps')}.",
            f"In all-in time that is {_budget(arm.equal_seconds, 'seconds')}; "
            f"it took {text.amount(arm.seconds)}.",
        ]
    return [*sentences, *arm.notes]


def tone(arm: Arm) -> str:
    return {BETTER: "good", WORSE: "bad", DIVERGED: "bad"}.get(arm.verdict, "neutral")


def _has_other_rival(arm: Arm, summary: Summary) -> bool:
    return arm.against not in (None, summary.arms[0].name)


def _span(interval: tuple[float, float]) -> str:
    return " to ".join(map(text.points, interval))


def _cost(arm: Arm, rival: Arm) -> str:
    steps, examples, seconds = (
        text.number(ours / theirs if ours and theirs else None, ".2f")
        for ours, theirs in (
            (arm.steps, rival.steps),
            (arm.examples, rival.examples),
            (arm.seconds, rival.seconds),
        )
    )
    return f", for {steps}× its steps, {examples}× its examples and {seconds}× its time"


def _budget(found: Equivalent, unit: str) -> str:
    def spelled(budget: float) -> str:
        if budget == math.inf:
            return f"more than {text.amount(found.longest)}"
        if budget == -math.inf:
            return f"less than {text.amount(found.shortest)}"
        return text.amount(round(budget) if unit == "steps" else budget)

    edge = {math.inf: ", the longest budget run", -math.inf: ", the shortest budget run"}
    estimate = f"{spelled(found.estimate)} {unit}{edge.get(found.estimate, '')}"
    if found.low == found.high:
        return estimate
    return f"{estimate} (95%: {spelled(found.low)} to {spelled(found.high)})"
