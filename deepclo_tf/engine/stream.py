"""Load: turn plans into batches in `tf.data`, in parallel and ahead of the step."""

import atexit
import itertools
import os
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from deepclo_tf._compat import pipelines
from deepclo_tf.engine.planner import Planner
from deepclo_tf.engine.plans import Plan
from deepclo_tf.engine.task.examples import Examples
from deepclo_tf.engine.task.transform import Transform
from deepclo_tf.errors import InputError

_LOADERS = 2
# A loader that waits for a plan comes up this often, so that tf.data can cancel it.
_POLL_SECONDS = 0.02
_NOT_YET = -1
_STARVED_SECONDS = 30.0
# Batches that may be looked at outside fit before a missing callback is assumed.
_PREVIEW = 16

_IN_A_FIT: "weakref.WeakSet[Stream]" = weakref.WeakSet()


class Stream:
    """The batches of a planner's queue. Reading them takes nothing off it.

    An iterator made during `fit` starts at the first plan not yet trained on. Any other is a
    preview, which reads a copy of the planner.

    Args:
        preview: returns that copy.
        class_weights: each class's weight, or None. `is_weighted` says whether batches carry any.
        targets: a batch of targets, as a model of all the others.
    """

    def __init__(
        self,
        planner: Planner,
        preview: Callable[[], Planner],
        examples: Examples,
        transform: Transform,
        *,
        class_weights: np.ndarray | None,
        is_weighted: bool,
        targets: Any,
        needs_callback: bool,
    ) -> None:
        self._planner, self._preview, self._examples = planner, preview, examples
        self._transform, self._by_class, self._is_weighted = transform, class_weights, is_weighted
        self._targets, self._needs_callback = targets, needs_callback
        self._tickets: dict[int, tuple[int, Plan]] = {}
        self._numbers = itertools.count()
        self._fit: Callable[[], bool] | None = None
        self._error: Exception | None = None

    def dataset(self) -> tf.data.Dataset:
        is_preview = self._fit is not None and self._fit()
        size = len(tf.nest.flatten(self._targets)[0])
        inputs = tf.nest.map_structure(
            lambda spec: tf.TensorSpec([size, *spec.shape], spec.dtype), self._examples.spec
        )
        targets = tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), self._targets)
        numbers = [tf.TensorSpec(shape, tf.float32) for shape in ([size], [])]
        specs = (inputs, targets, *numbers, tf.TensorSpec([], tf.int64))
        flat = tf.nest.flatten(specs)
        transform, is_stateless = self._transform.traced(inputs, targets)

        @tf.autograph.experimental.do_not_convert
        def load(ticket: tf.Tensor) -> Any:
            parts = tf.numpy_function(self._load, [ticket], [spec.dtype for spec in flat])
            for part, spec in zip(parts, flat, strict=True):
                part.set_shape(spec.shape)
            loaded = tf.nest.pack_sequence_as(specs, parts)
            return finish(*loaded) if is_stateless else loaded

        @tf.autograph.experimental.do_not_convert
        def finish(inputs: Any, targets: Any, weights: Any, scale: Any, serial: Any) -> Any:
            pair = transform(inputs, targets, scale, serial)
            return (*pair, weights) if self._is_weighted else pair

        batches = (
            tf.data.Dataset.from_generator(
                lambda: self._read(is_preview), output_signature=tf.TensorSpec([], tf.int64)
            )
            .filter(tf.autograph.experimental.do_not_convert(lambda ticket: ticket != _NOT_YET))
            .apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
            .map(load, num_parallel_calls=_LOADERS, deterministic=True)
        )
        # Random ops with a state must meet the batches in order.
        batches = batches if is_stateless else batches.map(finish).prefetch(_LOADERS)
        # Threads of its own, since a waiting loader would hold up the step's.
        return pipelines.with_own_threads(batches, (os.cpu_count() or 1) + _LOADERS + 1)

    def open(self, is_running: Callable[[], bool]) -> None:
        """Attach to a `fit`, for as long as `is_running()`."""
        with self._planner.changed:
            self._fit, self._error = is_running, None
            self._has_started, self._has_delivered = False, False
            self._loaded_at: float | None = None
        _IN_A_FIT.add(self)

    def close(self) -> None:
        with self._planner.changed:
            self._fit = None
            self._planner.changed.notify_all()
        _IN_A_FIT.discard(self)

    def fetch(self, iterator: Any) -> Any:
        """Return the batch of the first plan in the queue, as it comes out of `fit`'s pipeline."""
        if self._has_delivered:
            return next(iterator)
        self._release(has_delivered=False)
        batch = next(iterator)
        if self._loaded_at is None:
            raise InputError("fit is not reading this course. Train on course.dataset(), uncached.")
        self._release(has_delivered=True)
        return batch

    def raise_any_error(self) -> None:
        """Raise what went wrong in a loader, as it was before tf.data wrapped it."""
        if self._error is not None:
            raise self._error from None

    def _release(self, *, has_delivered: bool) -> None:
        with self._planner.changed:
            self._has_started, self._has_delivered = True, has_delivered
            self._planner.changed.notify_all()

    def _read(self, is_preview: bool) -> Iterator[int]:
        fit = self._fit
        plans = self._live(fit) if fit and fit() and not is_preview else self._previewed()
        try:
            for numbered in plans:
                ticket = _NOT_YET if numbered is None else next(self._numbers)
                if numbered is not None:
                    self._tickets[ticket] = numbered
                yield ticket
        except Exception as error:
            self._error = error
            raise

    def _previewed(self) -> Iterator[tuple[int, Plan]]:
        planner = self._preview()
        for _ in range(_PREVIEW) if self._needs_callback else itertools.count():
            planner.upcoming(1, ahead=False)
            yield planner.position, planner.pop()
        raise InputError("This curriculum follows the model. Add the course to fit's callbacks.")

    def _live(self, fit: Callable[[], bool]) -> Iterator[tuple[int, Plan] | None]:
        planner, serial = self._planner, None

        def is_planned() -> bool:
            if not self._has_started:
                return False
            place = 0 if serial is None else serial - planner.position
            while place >= len(planner.queue) and not planner.waits:
                planner.extend()
            # Until one batch has come through, a second is held back. A later stage that needs
            # several at once then shows itself at the first step.
            is_held = planner.waits and place > 0 and not self._has_delivered
            return place < len(planner.queue) and not is_held

        while self._fit is fit:
            numbered = None
            with planner.changed:
                if planner.changed.wait_for(is_planned, _POLL_SECONDS):
                    serial = planner.position if serial is None else max(serial, planner.position)
                    numbered, serial = (
                        (serial, planner.queue[serial - planner.position]),
                        serial + 1,
                    )
            if numbered is None:
                if not fit():
                    return
                self._check_not_starved()
            yield numbered

    def _check_not_starved(self) -> None:
        if self._has_delivered or self._loaded_at is None:
            return
        if time.monotonic() - self._loaded_at > _STARVED_SECONDS:
            raise InputError(
                "A stage after course.dataset() waits for several batches, but this curriculum "
                "chooses each from how training went. Remove any shuffle, batch or Syllabus window."
            )

    def _load(self, ticket: np.int64) -> list[Any]:
        serial, plan = self._tickets.pop(int(ticket))
        try:
            loaded = (
                self._examples.inputs(plan.ids),
                self._targets_of(plan),
                self._weights_of(plan),
                np.float32(plan.scale or 1),
                np.int64(serial),
            )
        except Exception as error:
            self._error = error
            raise
        self._loaded_at = time.monotonic()
        return tf.nest.flatten(loaded)

    def _weights_of(self, plan: Plan) -> np.ndarray:
        own, weights = self._examples.weights, np.ones(len(plan.ids), np.float32)
        if self._by_class is not None:
            classes = self._examples.classes[plan.ids]
            if plan.targets is not None:
                rows = plan.targets.reshape(len(classes), -1)
                classes = (
                    rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0].round().astype(int)
                )
            weights = self._by_class.take(classes, mode="clip")
        weights = weights if own is None else weights * own[plan.ids]
        return (weights if plan.weights is None else weights * plan.weights).astype(np.float32)

    def _targets_of(self, plan: Plan) -> Any:
        model, examples = self._targets, self._examples
        targets = examples.targets(plan.ids) if plan.targets is None else plan.targets
        if not isinstance(model, np.ndarray):
            return targets
        if plan.targets is None and targets.shape != model.shape and examples.has_classes:
            columns = np.arange(model.shape[-1]) if model.shape[-1] > 1 else 1
            targets = examples.classes[plan.ids, None] == columns
        if targets.shape != model.shape or not np.can_cast(targets.dtype, model.dtype, "same_kind"):
            raise InputError(
                f"A curriculum gave {targets.dtype} targets of shape {targets.shape}, but those of "
                f"step 0 were {model.dtype} of shape {model.shape}. Give the same kind throughout."
            )
        return targets.astype(model.dtype, copy=False)


@atexit.register
def _end_waiting_loaders() -> None:
    """After a `fit` that failed, let them leave Python before it shuts down."""
    for stream in list(_IN_A_FIT):
        stream.close()
        time.sleep(5 * _POLL_SECONDS)
