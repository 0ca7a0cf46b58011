"""Each format: how a classifier is written in it, and how that file is run."""

import contextlib
import importlib.util
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf._compat.layers import overridden
from deepclo_tf.errors import InputError
from deepclo_tf.models import copies
from deepclo_tf.models.export import classify, litert, metadata, onnx
from deepclo_tf.models.inspection import leaf_layers
from deepclo_tf.models.zoo import Shape

Predict = Callable[[np.ndarray], Any]

_MOST_BYTES = 2**31  # of a flat buffer or a protocol buffer
_LUMA = (0.299, 0.587, 0.114)  # The weights by which Pillow turns colour into grey.


@dataclass(frozen=True)
class Classifier:
    """What is exported.

    Attributes:
        network: A float32 model from pixels of 0–255 to logits.
        shape: That of the images on which it was trained.
        reorder: The patch ordering that uint8 images of that shape go through first, if any.
        labels: The name of each class on a line, in UTF-8.
    """

    network: keras.Model
    shape: Shape
    reorder: Callable[[tf.Tensor], tf.Tensor] | None = None
    labels: bytes = b""

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        """Return the probabilities for float32 images of that shape."""
        if self.reorder:
            images = tf.cast(self.reorder(tf.saturate_cast(images, tf.uint8)), tf.float32)
        return tf.nn.softmax(self.network(images, training=False), name="probabilities")


class Format:
    """A kind of file for a model from float32 pixels of 0–255, (N, H, W, C), to probabilities.

    Attributes:
        file: The name of what it writes.
        resizes: Whether the model takes any height and width.
    """

    file: ClassVar[str]
    resizes: ClassVar[bool]

    def check(self, classifier: Classifier) -> None:
        """Raise `InputError` for what the format is known not to hold."""
        layers = leaf_layers(classifier.network)
        if classifier.reorder or any(type(each).__name__ == "PatchOrdering" for each in layers):
            raise InputError(
                f"The run orders patches, which {self.file} cannot do without this package. "
                "Export it as saved_model."
            )

    def write(self, classifier: Classifier, path: Path) -> None:
        raise NotImplementedError

    def load(self, path: Path) -> Predict:
        return classify.load(path)

    def signature(self, shape: Shape) -> str:
        """Say what the model takes and gives, for a run with images of this shape."""
        sides = "any height, any width" if self.resizes else f"{shape[0]}, {shape[1]}"
        channels = self.channels(shape)
        return f"float32 pixels of 0–255, (N, {sides}, {channels}), and gives probabilities"

    def channels(self, shape: Shape) -> int:
        return shape[2]


class Keras(Format):
    file, resizes = "model.keras", True

    def check(self, classifier: Classifier) -> None:
        super().check(classifier)
        if foreign := _foreign_objects(keras.saving.serialize_keras_object(classifier.network)):
            raise InputError(
                f"The model holds {', '.join(sorted(foreign))}, which Keras cannot load without "
                "your code. Export it as saved_model, litert or onnx."
            )

    def write(self, classifier: Classifier, path: Path) -> None:
        images = keras.Input((None, None, classifier.shape[2]), name="images")
        logits = classifier.network(_resized(images, classifier.shape), training=False)
        model = keras.Model(images, keras.layers.Softmax(name="probabilities")(logits))
        # On a GPU, `predict` would otherwise turn to XLA, which lacks this resizing.
        model.compile("sgd", jit_compile=False)
        model.save(path)


class SavedModel(Format):
    file, resizes = "saved_model", True

    def check(self, classifier: Classifier) -> None:
        """It holds any graph, patch ordering included."""

    def write(self, classifier: Classifier, path: Path) -> None:
        def serve(images: tf.Tensor) -> tf.Tensor:
            with _without_xla(), _groups_unfused(classifier.network):
                return classifier(_resized(images, classifier.shape))

        spec = tf.TensorSpec([None, None, None, classifier.shape[2]], name="images")
        graph = tf.function(serve, autograph=False).get_concrete_function(spec).graph.as_graph_def()
        nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
        if any("PyFunc" in node.op for node in nodes):
            raise InputError(
                "The model calls Python through tf.py_function or tf.numpy_function, which no "
                "exported file can. Write that step with TensorFlow's operations."
            )
        archive = keras.export.ExportArchive()
        archive.track(classifier.network)
        archive.add_endpoint("serve", serve, input_signature=[spec])
        archive.write_out(str(path))
        # TensorFlow loads the folder itself, and Serving looks in it for numbered versions.
        shutil.copytree(path, path / "1")


class _Converted(Format):
    """A format of another runtime, to which a frozen graph is converted."""

    resizes = False

    def check(self, classifier: Classifier) -> None:
        super().check(classifier)
        if (size := 4 * classifier.network.count_params()) >= _MOST_BYTES:
            raise InputError(
                f"The model's weights take {size / 1e9:.1f} GB, and {self.file} can hold "
                f"{_MOST_BYTES / 1e9:.1f} GB. Export it as keras or saved_model."
            )

    def function(
        self, classifier: Classifier, batch_size: int | None = None
    ) -> tf.types.experimental.GenericFunction:
        plain = Classifier(copies.convertible(classifier.network), classifier.shape)
        height, width, channels = classifier.shape
        taken = self.channels(classifier.shape)

        def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
            if taken != channels:
                images = tf.reduce_sum(images * _LUMA, axis=-1, keepdims=True)
            with _without_xla():
                return {"probabilities": plain(images)}

        spec = tf.TensorSpec([batch_size, height, width, taken], name="images")
        return tf.function(serve, input_signature=[spec], autograph=False)


class LiteRT(_Converted):
    file = "model.tflite"

    def channels(self, shape: Shape) -> int:
        """MediaPipe gives every model RGB."""
        return 3 if shape[2] == 1 else shape[2]

    def write(self, classifier: Classifier, path: Path) -> None:
        path.write_bytes(metadata.described(self.converted(classifier), classifier.labels))

    def converted(self, classifier: Classifier) -> bytes:
        return litert.convert(self.function(classifier))

    def load(self, path: Path) -> Predict:
        return litert.load(path.read_bytes())


class Int8LiteRT(LiteRT):
    """Its kernels are stored in 8 bits."""

    def converted(self, classifier: Classifier) -> bytes:
        return litert.convert(self.function(classifier), int8=True)


class IntegerLiteRT(LiteRT):
    """It computes in integers alone, in the ranges that some uint8 images call for."""

    def __init__(self, calibration: np.ndarray) -> None:
        self._calibration = calibration

    def converted(self, classifier: Classifier) -> bytes:
        # Compilers for NPUs need every shape to be fixed.
        function = self.function(classifier, batch_size=1)
        return litert.convert(function, calibration=self._calibration)

    def signature(self, shape: Shape) -> str:
        taken = (1, shape[0], shape[1], self.channels(shape))
        return f"uint8 pixels, {taken}, and gives probabilities as uint8, in 256ths"


class ONNX(_Converted):
    file = "model.onnx"

    def __init__(self) -> None:
        if not all(map(importlib.util.find_spec, ("tf2onnx", "onnxruntime"))):
            raise InputError(
                "ONNX needs the package's 'onnx' extra. Run: pip install tf2onnx onnxruntime"
            )

    def write(self, classifier: Classifier, path: Path) -> None:
        onnx.write(self.function(classifier), path)


FORMATS: dict[str, type[Format]] = {
    "keras": Keras,
    "saved_model": SavedModel,
    "litert": LiteRT,
    "onnx": ONNX,
}


@contextlib.contextmanager
def _without_xla() -> Iterator[None]:
    """While tracing, inline each `tf.function` that is called, which drops its `jit_compile`.

    Keras wraps grouped convolutions in one. Stock TensorFlow Serving has XLA off, and tf2onnx
    cannot see inside.
    """
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


@contextlib.contextmanager
def _groups_unfused(network: keras.Model) -> Iterator[None]:
    """While tracing, put an operation between each grouped convolution and its bias.

    Without oneDNN, TensorFlow on a CPU fuses the two into a kernel that refuses groups.
    """

    def unfused(convolve: Callable[..., Any]) -> Callable[..., tf.Tensor]:
        return lambda *given: tf.ensure_shape(convolve(*given), [None] * 4)

    with contextlib.ExitStack() as stack:
        for layer in leaf_layers(network):
            if isinstance(layer, keras.layers.Conv2D) and layer.groups > 1:
                apart = {"convolution_op": unfused(layer.convolution_op)}
                stack.enter_context(overridden(layer, apart))
        yield


def _resized(images: Any, shape: Shape) -> Any:
    """Stretch images as Pillow did for training: bilinear, antialiased, to whole levels."""
    ops = getattr(keras, "ops", tf)
    return ops.round(ops.image.resize(images, tuple(shape[:2]), "bilinear", antialias=True))


def _foreign_objects(config: Any) -> set[str]:
    """Name the layers, activations and other objects in a config that are not Keras's own."""
    if isinstance(config, list | tuple):
        return set().union(*map(_foreign_objects, config))
    if not isinstance(config, dict):
        return {config} if isinstance(config, str) and ">" in config.replace("->", "") else set()
    kind, module = config.get("class_name"), config.get("module", "keras")
    if kind == "function" and not str(module).startswith("keras"):
        return {str(config["config"])}
    if kind == "Lambda" or (kind and str(module).partition(".")[0] != "keras"):
        return {kind}
    return _foreign_objects(list(config.values()))
