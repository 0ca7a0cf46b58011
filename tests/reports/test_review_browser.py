"""Review an audit in headless Chromium, as a user would."""

import contextlib
import shutil

import pytest

from deepclo_tf.reports.review import write_review
from tests.reports.review_browser import Browser
from tests.reports.review_cases import NAMES, audited, read

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_review(tmp_path_factory.mktemp("audit"), *audited()).parent


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def page(folder, tmp_path):
    shutil.copy(folder / "report.html", tmp_path)
    return tmp_path / "report.html"


@pytest.fixture
def browser(chromium, page):
    chromium.open(page)
    yield chromium
    chromium.value("localStorage.clear()")
    assert chromium.seen("Runtime.exceptionThrown") + chromium.seen("Log.entryAdded") == []


def changes(browser, folder):
    table = read(browser.download("#download", "reviewed-labels.csv"))
    pairs = enumerate(zip(read(folder / "audit.csv"), table, strict=True))
    return {row: new["label"] for row, (old, new) in pairs if old["label"] != new["label"]}


@pytest.mark.parametrize("width", [1280, 390])
def test_names_stay_text_and_the_page_needs_nothing_else(browser, page, folder, width):
    browser.open(page, width)
    assert set(browser.each(".given", "textContent")) == set(NAMES)
    assert all('"><script>alert(' in name for name in browser.each(".file", "title"))
    assert (len(browser.each("script", "type")), set(browser.each("img", "naturalWidth"))) == (
        2,
        {6},
    )
    assert browser.each("html", "scrollWidth") == browser.each("html", "clientWidth")
    asked = {each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")}
    assert {url for url in asked if not url.startswith("data:")} == {page.as_uri()}
    assert len(browser.each("#duplicates img", "alt")) == 3
    found = read(folder / "audit.csv")
    doubts = [
        float(found[int(row)]["p_wrong"]) for row in browser.each("#training .card", "dataset.row")
    ]
    assert doubts == sorted((float(row["p_wrong"]) for row in found[:135]), reverse=True)[:4]


def test_accepting_in_bulk_gives_labels_csv_and_changes_no_test_label(browser, folder):
    assert changes(browser, folder) == {}
    browser.click("#rest")
    assert set(changes(browser, folder)) == {5, 6, 7, 121}
    downloaded = browser.downloads / "reviewed-labels.csv"
    assert downloaded.read_bytes() == (folder / "labels.csv").read_bytes()


def test_keys_decide_move_and_undo_and_a_held_key_does_nothing(browser):
    browser.press("ArrowRight", "a", "r", "j", "A", "a", "u")
    browser.press("a", "a", held=True)
    states = ["accepted", "rejected", "open", "accepted", "open", "open"]
    assert browser.each(".card", "dataset.state") == states
    assert browser.each("#tally", "textContent") == ["3 of 6 decided · 2 changed"]


def test_decisions_survive_a_reload_and_reach_the_download(browser, page, folder):
    browser.click("#rest")
    browser.click('[data-row="5"] .reject')
    browser.click('[data-row="137"] .accept')
    browser.click('[data-row="6"] img')
    browser.press("c", "p", "Enter")
    browser.open(page)
    assert browser.each('[data-row="6"] select', "selectedOptions[0].text") == ["plain"]
    formula = "'" + NAMES[1]
    assert changes(browser, folder) == {6: "plain", 7: formula, 121: formula, 137: "plain"}
