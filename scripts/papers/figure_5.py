import collections
import itertools
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from protocol import Protocol, compare, finished_runs, label, run

FULL = Protocol(["cifar10"], ["inception_v2"], ["mi"], steps=1_000_000, seeds=5)
REDUCED = Protocol(["cifar10"], ["small_cnn"], ["mi"], steps=2000, seeds=3)


def figure_5(protocol: Protocol, out: Path) -> None:
    """Deep-CLO, Figure 5: training loss under SGD and Adam, with and without the MI syllabus."""
    for data, model in itertools.product(protocol.data, protocol.models):
        figure = Figure(layout="constrained")
        ax = figure.subplots()
        for optimizer, line in (("sgd", "-"), ("adam", "--")):
            folder = compare(protocol, out / optimizer, data=data, model=model, optimizer=optimizer)
            for index, (arm, losses) in enumerate(losses_by_arm(folder).items()):
                means = [np.mean(seeds) for seeds in losses.values()]
                # The baseline is wider, so that it shows under a syllabus with the same loss.
                style = {"lw": 4 if arm == "shuffle" else 1.5, "label": f"{optimizer}, {arm}"}
                ax.plot(list(losses), means, f"C{index}{line}", **style)
        ax.set(xlabel="Step", ylabel="Training loss, mean over seeds")
        ax.set_title(f"{model} on {label(data)}")
        ax.legend()
        path = out / f"{label(data)}-{label(model)}.png"
        figure.savefig(path, dpi=150)
        print(f"Figure: {path}")


def losses_by_arm(comparison: Path) -> dict[str, dict[int, list[float]]]:
    """Return each arm's training losses by step, one for each seed."""
    losses = collections.defaultdict(lambda: collections.defaultdict(list))
    for folder, result in finished_runs(comparison).items():
        for line in map(json.loads, (folder / "history.jsonl").read_bytes().splitlines()):
            losses[result["curriculum"].partition(",")[0]][line["step"]].append(line["loss"])
    return losses


if __name__ == "__main__":
    run(figure_5, full=FULL, reduced=REDUCED)
