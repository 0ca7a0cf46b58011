"""What training cost, by purpose."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

PURPOSES = ("training", "scoring", "teacher", "baseline", "discarded")


@dataclass
class Cost:
    """Gradient steps, examples sent forward through a network, and wall-clock seconds."""

    steps: int = 0
    examples: int = 0
    seconds: float = 0.0

    def add(self, other: "Cost", times: int = 1) -> None:
        self.steps += times * other.steps
        self.examples += times * other.examples
        self.seconds += times * other.seconds

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start
