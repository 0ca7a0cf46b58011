"""Time rivals in turns, so that the machine's moods fall on all alike."""

import time
from collections.abc import Callable, Mapping

import numpy as np


def clocks() -> np.ndarray:
    """Return wall and CPU seconds."""
    return np.array([time.perf_counter(), time.process_time()])


def wait_until_idle() -> None:
    """Let a pipeline finish working ahead, so that it does not slow the next rival."""
    while True:
        start = time.process_time()
        time.sleep(0.02)
        if time.process_time() - start < 0.005:
            return


def in_turns(rivals: Mapping[str, Callable[[], np.ndarray]], repeats: int) -> dict[str, np.ndarray]:
    """Return each rival's (repeats, 2) times, after one turn to warm up."""
    times: dict[str, list[np.ndarray]] = {name: [] for name in rivals}
    for turn in range(repeats + 1):
        for name in np.random.default_rng(turn).permutation(list(rivals)):
            times[name].append(rivals[name]())
    return {name: np.array(each[1:]) for name, each in times.items()}


def ratio(times: np.ndarray, others: np.ndarray, digits: int) -> str:
    """Return the median ratio of wall time, its quartiles, and the median ratio of CPU time."""
    low, middle, high = np.percentile(times / others, [25, 50, 75], axis=0)
    wall = f"{middle[0]:.{digits}f}× ({low[0]:.{digits}f}–{high[0]:.{digits}f})"
    return f"{wall}, CPU {middle[1]:.{digits}f}×"
