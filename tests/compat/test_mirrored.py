import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_on_two_logical_cpus():
    cases = Path(__file__).with_name("mirrored_cases.py")
    assert subprocess.run([sys.executable, "-m", "pytest", cases], check=False).returncode == 0
