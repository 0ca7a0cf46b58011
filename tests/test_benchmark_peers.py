"""The benchmark's ratios mean nothing unless its peers do the same work."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import deepclo_tf as clo
from tests import reference

PEERS = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "benchmark" / "peers.py"))


@pytest.mark.parametrize(
    "peer", ["numpy_entropy", "numpy_mi", "plain_mi", "pyitlib_entropy", "pyitlib_mi"]
)
def test_peers_give_our_order(peer):
    measure = peer.partition("_")[2]
    random = np.random.default_rng(0)
    images = random.integers(0, random.integers(2, 256, (12, 1, 1, 1)), (12, 8, 8, 3), "uint8")
    expected = reference.order(images, measure)
    assert PEERS[peer](images).tolist() == expected != sorted(expected)
    assert clo.order(images, measure).numpy().tolist() == expected
