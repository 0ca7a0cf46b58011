import runpy
from pathlib import Path

from matplotlib.figure import Figure

script = runpy.run_path(str(Path(__file__).parents[1] / "scripts/plot_results.py"))

PAGE = """# Results

## Not drawn

| `lgl` | −9.00 (−9.50 to −8.50) |

## Drawn

| Arm | Difference |
|---|---|
| `shuffle` | |
| `resolution` | −0.41 (−0.81 to −0.01) |
| `auto` | +0.62 (−0.08 to +1.32) |

Prose is no row: +5.00 (+4.00 to +6.00).

![Differences](figures/clean-differences.svg)
"""


def test_a_sections_rows_are_drawn_at_their_intervals(tmp_path, monkeypatch):
    (tmp_path / "results.md").write_text(PAGE, encoding="utf-8")
    saved = {}
    monkeypatch.setattr(Figure, "savefig", lambda figure, out, **_: saved.update({out: figure}))
    script["draw_all"](tmp_path / "results.md")
    assert list(saved) == [tmp_path / "figures/clean-differences.svg"]
    (ax,) = saved.popitem()[1].axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["resolution", "auto"]
    drawn = [list(line.get_xdata()) for line in ax.lines[1:]]
    assert drawn == [[-0.81, -0.01], [-0.41], [-0.08, 1.32], [0.62]]
