"""Where a curriculum's time goes, by adding one part at a time to a bare training step."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import fit_cost
import numpy as np
import timing
from deepclo_tf.curricula.train_step import TappedStep

import deepclo_tf as clo

_STEPS = 10


def part_by_part(images: np.ndarray, labels: np.ndarray, repeats: int) -> Iterator[list[str]]:
    found = [
        _added_times(images, labels, 8, 8 * repeats),
        _added_times(images, labels, 128, 2 * repeats),
    ]
    yield ["Added to a bare step, ms (CPU ms)", "Batch 8", "Batch 128"]
    for name in found[0]:
        yield [name, *(f"{wall:.2f} ({cpu:.2f})" for wall, cpu in (each[name] for each in found))]


def _added_times(
    images: np.ndarray, labels: np.ndarray, batch: int, repeats: int
) -> dict[str, Any]:
    model, batches = fit_cost.model_and_batches(images, labels, batch)
    model.fit(batches, steps_per_epoch=1, shuffle=False, verbose=0)
    course = clo.Course(
        model, clo.Examples(images, labels), clo.Pacing(), steps=10**6, batch_size=batch
    )
    tapped = TappedStep(course._setting.learner, frozenset({"mask", "losses"}))
    plain, prefetched = model.train_function, iter(batches.prefetch(2))

    def on(data: Any, function: Callable[..., Any] = plain) -> Callable[[], Any]:
        return functools.partial(function, data)

    parts = {
        "The bare step itself": on(prefetched),
        "Ordering by entropy": on(iter(batches.apply(clo.Syllabus("entropy")))),
        "Ordering by KL": on(iter(batches.apply(clo.Syllabus("kl")))),
        "Ordering by MI": on(iter(batches.apply(clo.Syllabus("mi")))),
        "A course choosing and loading its batch": on(iter(course.dataset())),
        "Masking classes and keeping each example's loss": on(prefetched, tapped.train_function()),
        "Reading those losses back": lambda: (plain(prefetched), tapped._read_losses()),
    }
    times = timing.in_turns({name: _timer(step) for name, step in parts.items()}, repeats)
    bare = next(iter(times.values()))
    return {
        name: 1000 * np.median(each if each is bare else each - bare, axis=0)
        for name, each in times.items()
    }


def _timer(step: Callable[[], Any]) -> Callable[[], np.ndarray]:
    def turn() -> np.ndarray:
        # These use up what was ordered or loaded ahead between turns.
        for _ in range(3):
            step()
        start = timing.clocks()
        for _ in range(_STEPS):
            step()
        spent = timing.clocks() - start
        timing.wait_until_idle()
        return spent / _STEPS

    return turn
