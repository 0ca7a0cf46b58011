import runpy
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from deepclo_tf.experiments.report import write_report
from tests.experiments.folders import write_comparison

plot = runpy.run_path(str(Path(__file__).parents[1] / "scripts/plot_differences.py"))["plot"]


def test_the_chosen_arm_of_each_comparison_is_drawn_at_its_difference(tmp_path, monkeypatch):
    folders = {tmp_path / "clean": [0.69, 0.69], tmp_path / "noisy": [0.74, 0.76]}
    for folder, auto in folders.items():
        write_comparison(folder, {"shuffle": [0.7, 0.7], "lgl": [0.6, 0.6], "auto": auto})
        write_report(folder)
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.extend(figure.axes))
    plot(tmp_path / "auto.svg", list(folders), "auto")
    (ax,) = drawn
    assert [label.get_text() for label in ax.get_yticklabels()] == ["clean: auto", "noisy: auto"]
    means = [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "o"]
    assert means == pytest.approx([-1, 5])
