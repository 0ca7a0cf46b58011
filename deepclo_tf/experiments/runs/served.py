"""Keep thumbnails of what the model was really given, for the report."""

import numpy as np
import tensorflow as tf

_BATCHES = 4
_IMAGES = 12
_LONGEST_SIDE = 64


class ServedImages:
    """The first images of a few batches, spread evenly over the run."""

    def __init__(self, steps: int, image_shape: tuple[int, ...]) -> None:
        self._marks = np.unique(np.linspace(0, steps - 1, _BATCHES).astype(np.int64))
        shrink = min(1, _LONGEST_SIDE / max(image_shape[:2]))
        self._size = [max(1, round(side * shrink)) for side in image_shape[:2]]
        self.kept: dict[str, list[np.ndarray]] = {}

    @tf.autograph.experimental.do_not_convert
    def tap(self, batches: tf.data.Dataset, first_step: int) -> tf.data.Dataset:
        def keep(step: np.int64, images: np.ndarray, labels: np.ndarray) -> np.bool_:
            self.kept[str(step)] = [images.round().astype(np.uint8), labels.copy()]
            return np.True_

        def look(step: tf.Tensor, batch: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
            def thumbnails() -> tf.Tensor:
                images = tf.image.resize(batch[0][:_IMAGES], self._size, "nearest")
                parts = [step, tf.cast(images, tf.float32), batch[1][:_IMAGES]]
                return tf.reshape(tf.numpy_function(keep, parts, tf.bool), [])

            tf.cond(tf.reduce_any(step == self._marks), thumbnails, lambda: tf.constant(False))
            return batch

        return batches.enumerate(first_step).map(look)

    def arrays(self) -> dict[str, np.ndarray]:
        steps = sorted(map(int, self.kept))
        images, labels = zip(*(self.kept[str(step)] for step in steps), strict=True)
        return {"steps": np.array(steps), "images": np.stack(images), "labels": np.stack(labels)}
