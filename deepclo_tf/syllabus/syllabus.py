"""Deep-CLO's syllabus, as a tf.data transformation."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from deepclo_tf._compat.pipelines import counter, without_lookahead
from deepclo_tf.errors import InputError, one_of, whole_number
from deepclo_tf.measures import pixels
from deepclo_tf.measures.measure import Measure
from deepclo_tf.measures.registry import TABLE_1, MeasureLike, get
from deepclo_tf.syllabus import elements, ordering

Parts = tuple[tf.Tensor, ...]

# Windows ordered ahead of training. Each is held in memory, so large ones go one at a time.
_AHEAD = 2
_LARGE_BYTES = 2**25
_USUAL_BATCH = 128


class Syllabus:
    """Order each batch, or each window of batches, by a measure: `batches.apply(syllabus)`.

    Source: Ghebrechristos and Alaghband, *Deep Curriculum Learning Optimization*, 2020, read
    against the paper and h3nok/curriculum_learning_optimization.

    Args:
        measure: a name or a function, as for `measures.get`. With None, the measure and (unless
            given) its backups are drawn from the paper's Table 1 by `seed`.
        backups: the measures that `SyllabusFitness` tries next, in turn.
        window: how many consecutive batches are ordered as one sequence. 1 is the paper, and
            trains as shuffling does.
        order, method, bins, value_range: as for `order`.
        image: the key, index or path of what is measured, if that does not come first in an
            element. A measure of your own takes any input, such as text.
        seed: for the draw of measures.

    >>> greys = np.array([10, 200, 30, 90], "uint8").reshape(4, 1, 1, 1)
    >>> batches = tf.data.Dataset.from_tensor_slices((greys, [0, 1, 2, 3])).batch(2)
    >>> [labels.numpy().tolist() for _, labels in batches.apply(Syllabus("l1", window=2))]
    [[0, 2], [3, 1]]
    """

    def __init__(
        self,
        measure: MeasureLike | None = None,
        *,
        backups: Sequence[MeasureLike] | None = None,
        window: int = 1,
        order: str = "asc",
        method: str = "chain",
        bins: int | None = None,
        value_range: pixels.ValueRange | None = None,
        image: elements.ImageKey = None,
        seed: int | None = 0,
    ) -> None:
        self.window = whole_number("window", window)
        self._order = one_of("order", order, ordering.ORDERS)
        self._method = one_of("method", method, ordering.METHODS)
        self._image = image
        self._measures = [
            get(candidate, bins=bins, value_range=value_range)
            for candidate in _line_up(measure, backups, seed)
        ]
        self._has_warned = False
        self._turn = counter()
        self._count = counter()

    @property
    def measures(self) -> tuple[str, ...]:
        """The names of the primary measure and its backups."""
        return tuple(measure.name for measure in self._measures)

    @property
    def measure(self) -> str | None:
        """The name of the measure in use, or None once all were found unfit."""
        return (*self.measures, None)[int(self._turn)]

    @tf.autograph.experimental.do_not_convert
    def __call__(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        place = self._check(batches)
        spec = batches.element_spec

        def rebuilt(parts: Parts) -> Any:
            shapes = (part.shape for part in tf.nest.flatten(spec))
            batch = list(map(tf.ensure_shape, parts, shapes))
            # Later batches are not asked, so that a few dark images cannot end a long run.
            is_first = self._count.read_value() == 0
            images = batch[place]
            batch[place] = tf.cond(is_first, lambda: self._in_range(images), lambda: images)
            with tf.control_dependencies([batch[place]]):
                self._count.assign_add(1)
            return tf.nest.pack_sequence_as(spec, batch)

        if self.window == 1:
            return without_lookahead(self._by_batch(batches, place, rebuilt))
        ordered = self._by_window(batches, place, rebuilt)
        cardinality = batches.cardinality()
        if tf.get_static_value(cardinality) not in (None, tf.data.UNKNOWN_CARDINALITY):
            ordered = ordered.apply(tf.data.experimental.assert_cardinality(cardinality))
        return without_lookahead(ordered)

    def check(self, batch: Any) -> None:
        """Raise an `InputError` now if this batch shows that a `value_range` is mistaken."""
        spec = tf.nest.map_structure(tf.type_spec_from_value, batch)
        images = tf.nest.flatten(batch)[elements.image_position(spec, self._image)]
        self._in_range(self._measures[0].as_batch(images))

    def _in_range(self, images: tf.Tensor) -> tf.Tensor:
        for value_range in dict.fromkeys(measure.value_range for measure in self._measures):
            images = pixels.in_range(images, value_range)
        return images

    # Both paths order ahead of training, in parallel, and tag the result with its measure's turn.
    # Their last stage runs only when a batch is asked for, and redoes what a replacement outdated.

    def _by_batch(self, batches: tf.data.Dataset, place: int, rebuilt: Any) -> tf.data.Dataset:
        def ahead(*element: Any) -> tuple[Parts, Parts, tf.Tensor]:
            parts = tuple(tf.nest.flatten(element))
            rows, turn = self._tagged_order(parts[place])
            return parts, elements.gather(parts, rows), turn

        def serve(parts: Parts, ordered: Parts, turn: tf.Tensor) -> Any:
            return rebuilt(tf.cond(turn == self._turn, lambda: ordered, lambda: ahead(*parts)[1]))

        return batches.map(ahead, num_parallel_calls=_AHEAD, deterministic=True).map(serve)

    def _by_window(self, batches: tf.data.Dataset, place: int, rebuilt: Any) -> tf.data.Dataset:
        def ahead(parts: Parts, sizes: tf.Tensor) -> Any:
            return (parts, self._tagged_order(parts[place])), sizes

        def once_per_batch(window: Any, sizes: tf.Tensor) -> tf.data.Dataset:
            spans = tf.data.Dataset.from_tensor_slices((tf.cumsum(sizes, exclusive=True), sizes))
            return tf.data.Dataset.zip((tf.data.Dataset.from_tensors(window).repeat(), spans))

        def serve(previous: Any, batch: Any) -> Any:
            (parts, planned), (start, size) = batch
            rows, turn = tf.cond(start == 0, lambda: planned, lambda: previous)

            def redo_the_rest() -> tuple[tf.Tensor, tf.Tensor]:
                rest = tf.sort(rows[start:])
                within, now = self._tagged_order(tf.gather(parts[place], rest))
                return tf.concat([rows[:start], tf.gather(rest, within)], axis=0), now

            rows, turn = tf.cond(turn == self._turn, lambda: (rows, turn), redo_the_rest)
            return (rows, turn), rebuilt(elements.gather(parts, rows[start : start + size]))

        images = tf.nest.flatten(batches.element_spec)[place]
        count = self.window * (images.shape[0] or _USUAL_BATCH)
        size = count * images.shape[1:].num_elements() * ordering.item_size(images.dtype)
        is_large = size > _LARGE_BYTES
        return (
            elements.joined(batches, self.window)
            .map(ahead, num_parallel_calls=1 if is_large else _AHEAD, deterministic=True)
            .flat_map(once_per_batch)
            .scan((tf.zeros([0], tf.int32), tf.constant(0, tf.int64)), serve)
        )

    def _tagged_order(self, images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        turn = self._turn.read_value()
        choices = [functools.partial(self._order_by, each, images) for each in self._measures]
        unordered = lambda: tf.range(tf.shape(images)[0])  # noqa: E731
        return tf.switch_case(tf.cast(turn, tf.int32), [*choices, unordered]), turn

    def _order_by(self, measure: Measure, images: tf.Tensor) -> tf.Tensor:
        descending = self._order == "desc"
        return ordering.permutation(measure.as_batch(images), measure, descending, self._method)

    def _check(self, batches: Any) -> int:
        """Refuse what cannot be ordered, and return the images' place in a flat element."""
        if not isinstance(batches, tf.data.Dataset):
            raise InputError(
                f"A syllabus takes a batched tf.data.Dataset; received {type(batches).__name__}. "
                "Use batches.apply(syllabus), or deepclo_tf.order for an array."
            )
        place = elements.image_position(batches.element_spec, self._image)
        images = tf.nest.flatten(batches.element_spec)[place]
        for measure in self._measures:
            measure.check(images)
            ordering.check_size(
                measure, (images.shape[0] or 1) * self.window, images.shape[1:], images.dtype
            )
        elements.check_batched_together(batches.element_spec, images)
        if self.window > 1 and not images.shape[1:].is_fully_defined():
            raise InputError(
                f"A window joins batches, so their inputs need one known size; received shape "
                f"{images.shape}. Resize or pad them, or declare it with tf.ensure_shape."
            )
        if self.window == 1 and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "Order within one batch does not change the gradient of a mean loss, so window=1 "
                "(the paper) trains as shuffling does. A larger window changes what shares a step.",
                stacklevel=5,
            )
        return place

    def _content(self) -> Any:
        return self._measures, self.window, self._order, self._method, self._image

    # What SyllabusFitness needs of the thing it judges.

    @property
    def candidates(self) -> tuple[str, ...]:
        return self.measures

    @property
    def batches_served(self) -> int:
        return int(self._count)

    def switch_to(self, turn: int) -> None:
        self._turn.assign(turn)


def _line_up(measure: Any, backups: Any, seed: int | None) -> list[MeasureLike]:
    if isinstance(backups, str) or callable(backups):
        backups = [backups]
    if measure is not None:
        return [measure, *(backups or ())]
    seed = None if seed is None else whole_number("seed", seed, least=0)
    drawn = [TABLE_1[index] for index in np.random.default_rng(seed).permutation(len(TABLE_1))]
    if backups is None:
        return list(drawn)
    taken = {get(backup).name for backup in backups}
    return [next((name for name in drawn if name not in taken), drawn[0]), *backups]
