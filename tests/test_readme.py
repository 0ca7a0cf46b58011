import re
from pathlib import Path

import keras
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


@pytest.mark.filterwarnings("ignore:.*no backup is left")
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 4))]
)
def test_examples_train_to_the_end(seed):
    keras.utils.set_random_seed(seed)
    names = {}
    exec(EXAMPLES[0], names)
    assert len(names["model"].history.history["omega"]) == 5
    assert names["fitness"].decisions
    predicted = np.argmax(names["model"](names["images"].astype("float32")), axis=1)
    assert np.mean(predicted == names["labels"]) > 0.9
    exec(EXAMPLES[1], names)
    assert names["course"].step == 200
    assert "the labels are trusted" in names["course"].explanation[-1]


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
