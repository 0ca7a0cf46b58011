"""A run's result, in a few lines."""

from pathlib import Path

from deepclo_tf.experiments.records import Record


def describe(result: Record, folder: Path) -> str:
    lines = [_decision(each, result["tolerance"]) for each in result["decisions"]]
    lines += result["explanation"]
    run = f"{result['curriculum']}, seed {result['seed']}"
    if result["status"] == "diverged":
        lines.append(f"{run}: diverged after {result['steps']:,} steps. Lower --learning-rate.")
    else:
        lines.append(
            f"{run}: test accuracy {result['test']['accuracy']:.2%}, validation accuracy "
            f"{result['validation']['accuracy']:.2%}, after {result['steps']:,} steps."
        )
    lines.append(
        f"All-in cost: {result['total_steps']:,} steps, {result['examples_forwarded']:,} examples "
        f"forwarded, {result['seconds']:.1f} s."
    )
    return "\n".join([*lines, f"Run folder: {folder}"])


def _decision(decision: Record, tolerance: float | None) -> str:
    omega, signal = decision["omega"], decision["signal"]
    found = "no finite ω" if omega is None else f"ω = {omega:.3f}"
    if omega is not None and tolerance is not None and signal != "continue":
        found += f", which is {omega - 1 - tolerance:.2g} above the limit"
    return f"Step {decision['step']:,}: {decision['measure']} has {found}: {signal}."
