import functools
import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest

from tests.models.make_references import image, invent


@pytest.fixture
def images():
    return np.random.default_rng(1).integers(0, 256, (4, 8, 8, 3), dtype="uint8")


@pytest.fixture
def mixed_precision():
    keras.mixed_precision.set_global_policy("mixed_float16")
    yield
    keras.mixed_precision.set_global_policy("float32")


@pytest.fixture(scope="session")
def invented(tmp_path_factory):
    """Return a function from a zoo name to a seeded checkpoint, an image and timm's features."""
    stored = np.load(Path(__file__).with_name("invented.npz"))

    @functools.cache
    def checkpoint(name):
        file = tmp_path_factory.mktemp(name) / "model.safetensors"
        save_file(invent(json.loads(stored[f"{name} shapes"].item())), file)
        side = int(stored[f"{name} side"])
        return SimpleNamespace(
            file=file, pixels=image(side, side), features=stored[f"{name} features"]
        )

    save_file = pytest.importorskip("safetensors.numpy").save_file
    return checkpoint


@pytest.fixture
def variant(invented, tmp_path):
    """Return a function that puts a changed copy of a checkpoint in a folder of its own."""

    def copy(name, *, change=None, **config):
        from safetensors.numpy import load_file, save_file

        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        tensors = load_file(invented(name).file)
        if change:
            change(tensors)
        save_file(tensors, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return copy
