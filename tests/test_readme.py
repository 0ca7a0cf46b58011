import re
from pathlib import Path

import keras
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)


def test_the_example_trains_to_the_end():
    keras.utils.set_random_seed(0)
    names = {}
    (example,) = EXAMPLES
    exec(example, names)
    train, course = names["train"], names["course"]
    assert course.step == course.steps
    assert "the labels are trusted" in course.explanation[-1]
    predicted = np.argmax(names["model"](train.images[:].astype("float32")), axis=1)
    assert np.mean(predicted == train.labels) > 0.9


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for file, anchor in links:
        target = page.parent / (file or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"
    assert page.name == "README.md" or f"docs/{page.name}" in (ROOT / "README.md").read_text(
        encoding="utf-8"
    )
