import gc
import os

import pytest
from hypothesis import HealthCheck, settings

collect_ignore = ["tests/compat/mirrored_cases.py"]

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
if "PYTEST_XDIST_WORKER" in os.environ:
    # Threads that wait for one another on shared cores make small tests many times slower.
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Keras collects garbage between runs, and would walk TensorFlow's own modules each time.
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["DEEPCLO_CACHE"] = str(tmp_path_factory.mktemp("cache"))
