"""The manual's tables, reference and links are up to date. test_examples.py runs its examples."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import deepclo_tf as clo
from deepclo_tf.cli import config_files
from deepclo_tf.curricula import registry
from deepclo_tf.recipes import arms
from deepclo_tf.recipes.settings import ComparisonSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_a_file_and_a_heading_and_the_readme_to_every_page(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for file, anchor in links:
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"
    if page != PAGES[0]:
        assert page.relative_to(ROOT).as_posix() in PAGES[0].read_text(encoding="utf-8")


def test_the_tutorials_diff_is_the_example_script_with_an_import_and_one_line_changed():
    page = (ROOT / "docs/tutorials/your-script.md").read_text(encoding="utf-8")
    [diff] = re.findall(r"(?s)```diff\n(.*?)```", page)
    script = (ROOT / "scripts/examples/image_folder.py").read_text(encoding="utf-8")
    lines = diff.splitlines()
    assert [line[1:] for line in lines if line[:1] != "-"] == script.splitlines()[2:]
    assert sum(line[:1] == "+" for line in lines) == 2


def test_the_tables_are_those_of_the_committed_summaries():
    with_tables = runpy.run_path(str(ROOT / "scripts/results.py"))["with_tables"]
    for page in (path.read_text(encoding="utf-8") for path in PAGES):
        stale = page.replace("<!-- end -->", "| stale |\n<!-- end -->")
        assert with_tables(stale) == page, "Run scripts/results.py."


def test_a_table_and_a_figure_show_what_the_summary_holds():
    script = runpy.run_path(str(ROOT / "scripts/results.py"))
    row = {"difference": "0.0123", "difference_low": "-0.004", "difference_high": "0.0286"}
    row |= {"verdict": "no detectable difference"}
    assert script["difference"](row) == "+1.2 (−0.4 to +2.9)"
    points = [(100, 70), (400, 80), (800, 79)]
    reached = [script["cost_to_reach"](points, target) for target in (60, 75, 85)]
    assert reached == [("under ", 100), ("", pytest.approx(200)), ("over ", 800)]
    summary = pd.read_csv(ROOT / "docs/results/flowers-quick.csv", index_col="arm")
    drawn = {
        n.get_label(): n.get_xydata() for n in script["accuracy_against_seconds"]().axes[1].lines
    }
    fast = summary.loc[["fast,steps=400", "fast"], ["seconds", "accuracy"]]
    np.testing.assert_allclose(drawn["quick, with fast"], fast)
    assert len(drawn["quick"]) == summary.index.str.startswith("shuffle").sum()


def test_the_leagues_config_has_every_family():
    named = arms.named(
        config_files.read(ROOT / "configs/league.toml", ComparisonSettings)["curricula"]
    )
    families = {arm.parts[0].family for arm in named.values()}
    assert set(registry.families()) - families == {"head_first", "relabel"}  # Both are pretrained.


def test_the_reference_is_that_of_the_docstrings_and_has_every_public_name():
    script = runpy.run_path(str(ROOT / "scripts/reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), (
        "Run scripts/reference.py."
    )
    named = {name.split(".")[0] for names in script["SECTIONS"].values() for name in names}
    assert named == {*clo.__all__, "engine"}
