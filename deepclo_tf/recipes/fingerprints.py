"""Hash the models, functions and files that a run's result depends on.

- Arrays, pandas columns, scores, audits, and a file named in a setting or an arm are known by their
  content.
- Files behind `load=` are known by their names, sizes and times of change. Inputs whose keys are
  not paths are all read.
- A model, its loss and metrics, `augment` and `preprocess` are known by the TensorFlow graph that
  they trace, with every value that they read.
- A curriculum object, or a function that runs outside a graph, is known by its code and the values
  that it refers to. A list that it only appends to is taken for a log.
"""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf import digests, imports, models
from deepclo_tf.datasets import Data, augment
from deepclo_tf.digests import digest
from deepclo_tf.engine.curriculum import Curriculum, parts_of
from deepclo_tf.engine.task.examples import Examples
from deepclo_tf.engine.task.transform import Transform
from deepclo_tf.models import features, zoo
from deepclo_tf.models.inspection import leaf_layers
from deepclo_tf.recipes import images
from deepclo_tf.recipes.arms import Arm
from deepclo_tf.recipes.settings import NOT_IDENTIFYING, Settings
from deepclo_tf.recipes.task import Record

# Graphs and bytecode differ between versions, so the keys of their hashes name the versions.
VERSIONED = " with TensorFlow "
AN_OBJECT = "an object"
_LIBRARIES = f"{VERSIONED}{tf.__version__} and Keras {keras.__version__}"
_CODE = f"{_LIBRARIES} on Python {sys.version_info.major}.{sys.version_info.minor}"
_MODEL_KEY = f"what the model computes{_LIBRARIES}"
_NAMING_ATTRIBUTES = {"shared_name", "container", "token", "message", "debug_name"}
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def essence(config: Record) -> Record:
    """Return a config without the settings that make no difference to its result."""
    kept = {key: value for key, value in config["settings"].items() if key not in NOT_IDENTIFYING}
    return config | {"settings": kept}


def of_recipe(settings: Settings, data: Data) -> Record:
    """Hash the network, the weights and the augmentation that resolved settings name."""
    weights, model = _of_paths([settings.model, settings.weights]), None
    if zoo.wants_checkpoint(settings.weights):
        is_named = zoo.wants_pretrained(settings.weights)
        weights = features.identity(settings.model if is_named else settings.weights)
    details = {"the model's file or weights": weights}
    if callable(settings.augment):
        details |= _of_augment(settings.augment, Examples(data.train.images, data.train.labels))
    if str(settings.model).lower() not in models.names():
        own = model = images.build_model(settings, data.image_shape, len(data.class_names), seed=0)
        size = [settings.fixres_size] * 2 if settings.fixres_size else data.image_shape[:2]
        blank = np.zeros((2, *size, data.image_shape[-1]), "float32")

        traced = _traced(lambda: (own(tf.constant(blank), training=True), own.losses))
        details[_MODEL_KEY] = _of_model(own, traced)
        if _runs_python(traced):
            details[f"the model's code{_CODE}"] = digest(own)
    outline = _of_layers(model, settings.model, settings.weights)
    return {"model_fingerprint": outline, "details": details}


def of_pipeline(
    model: keras.Model, splits: Sequence[Examples | None], batch: Any, augment: Any
) -> Record:
    """Hash the user's own compiled model and examples."""
    (inputs, targets, *_), given = batch, list(filter(None, splits))

    def loss() -> Any:
        return model.compute_loss(inputs, targets, model(inputs, training=True))

    def preprocessed(examples: Examples) -> str:
        sample = examples.inputs(np.arange(1))
        return _of_function(
            lambda: examples.preprocess(tf.nest.map_structure(tf.constant, sample)),
            examples.preprocess,
        )

    step, schedule = type(model).train_step, getattr(model.optimizer, "_learning_rate", None)
    is_usual, compiled = step is keras.Model.train_step, model.get_compile_config()
    model.reset_metrics()
    metrics = [inner for each in model.metrics for inner in getattr(each, "metrics", ()) or [each]]
    scoring = _of_function(lambda: model.test_step(batch), [model, model.loss, metrics])
    outline = _of_model(model, _traced(loss), compiled, step)
    details = {
        _MODEL_KEY + " by its own step" * (not is_usual): outline,
        f"the model's loss or metrics{_CODE}": scoring,
        f"the optimizer{_CODE}": digest([type(model.optimizer), type(schedule)]),
        f"preprocess{_CODE}": digest(list(map(preprocessed, given))),
        "the data's soft labels or files": digest([each.digest for each in given]),
    }
    return {
        "data_fingerprint": digest([each and (each.fingerprint, each.weights) for each in splits]),
        "model_fingerprint": _of_layers(model),
        "class_names": given[0].class_names or (),
        "details": details | (_of_augment(augment, given[0]) if callable(augment) else {}),
    }


def of_arm(arm: Arm) -> dict[str, str]:
    """Hash the files that an arm reads, and the code and settings of one of the user's own."""
    meaning = f"what {arm.name} reads or does"
    code = f"the arm {arm.name}{_CODE}"
    named = digests.of_code(map(imports.load, arm.code))
    if arm.own is None:
        hashes = {meaning: digest([_of_paths(arm.files), arm.spelling])}
        # An option of the user's own may name a file, which `digest` then reads.
        options = [part.options for part in arm.parts]
        return hashes | ({code: digest([named, options])} if arm.code else {})
    parts = parts_of(arm.own) if isinstance(arm.own, Curriculum) else [arm.own]
    given = list(map(_given, parts))
    if arm.fitness or arm.steps or arm.learning_rate or arm.rounds:
        fitness = sorted(arm.fitness.items())
        given.append([fitness, arm.steps, arm.learning_rate, arm.rounds, named])
        given.append(_of_paths(arm.files))
    # Text that is later given this name, or had it before, is another arm.
    return {meaning: AN_OBJECT, code: digest(given)}


def of_files(arm: Arm) -> Record:
    return {"file_fingerprints": {name: digests.of_file(name) for name in arm.files}}


def _given(part: Any) -> Any:
    """Leave the defaults out of one of our own curricula, so that a release may add to them."""
    if not type(part).__module__.startswith("deepclo_tf.curricula"):
        return part
    usual = {key: digest(value) for key, value in vars(type(part)()).items()}
    return type(part), {k: v for k, v in vars(part).items() if digest(v) != usual.get(k)}


def _of_paths(names: Iterable[Any]) -> str:
    paths = (os.path.expanduser(name) for name in names if isinstance(name, str))
    return digest(list(map(digests.of_file, paths)))


def _of_augment(function: Any, examples: Examples) -> dict[str, str]:
    ids = np.zeros(2, int)
    x, y = tf.nest.map_structure(tf.constant, (examples.inputs(ids), examples.targets(ids)))
    transform = Transform(examples, augment.get(function))
    keras.utils.set_random_seed(0)
    traced = _of_function(lambda: transform.augmented(x, y, tf.zeros(2, tf.int64)), function)
    return {f"augment{_CODE}": traced}


def _of_layers(model: keras.Model | None, *paths: Any) -> str | None:
    """Hash a user's model by its files and the outline of its layers, alike in every release."""
    made_of: list[Any] = [digests.of_file(path) for path in paths]
    if model is not None:
        made_of += [tuple(weight.shape) for weight in model.weights]
        for layer in leaf_layers(model):
            if not isinstance(layer, keras.layers.InputLayer):
                sizes = (getattr(layer, key, None) for key in ("rate", "strides", "activation"))
                made_of += [type(layer).__name__, *(getattr(v, "__name__", v) for v in sizes)]
    text = repr([each for each in made_of if isinstance(each, str | float | tuple)])
    return digests.of_bytes([text.encode()]) if any(made_of) else None


def _of_model(model: keras.Model, traced: Any, *more: Any) -> str:
    """Hash what a model computes in a traced graph, its first weights, and which of them train."""
    trainable = set(map(id, model.trainable_weights))
    kinds = [(id(each) in trainable, getattr(each, "constraint", None)) for each in model.weights]
    return digest([traced and _of_graph(traced), kinds, _size(model.weights), *more])


def _of_function(call: Callable[[], Any], code: Any) -> str:
    """Hash the graph of `call()`. Where Python runs that no graph shows, hash `code` too."""
    traced = _traced(call)
    graph = traced and (_of_graph(traced), _size(traced.variables))
    return digest([graph, code if _runs_python(traced) else None])


def _runs_python(traced: Any) -> bool:
    if traced is None:
        return True
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    return any(node.op in _PYTHON_OPS for node in nodes)


def _traced(call: Callable[[], Any]) -> Any:
    try:
        return tf.function(call, autograph=False).get_concrete_function()
    except (TypeError, AttributeError, NotImplementedError):  # It runs only eagerly.
        return None


def _size(variables: Iterable[Any]) -> str:
    """Rounded, since machines differ in the last bit of a random initialiser."""
    values = (np.asarray(each.numpy()) for each in variables)
    return f"{sum(np.abs(each).sum(dtype=float) for each in values if each.dtype.kind == 'f'):.6g}"


def _of_graph(traced: Any) -> str:
    graph = traced.graph.as_graph_def()
    bodies = sorted(_of_nodes(each.node_def) for each in graph.library.function)
    captured = [each.numpy() for each in traced.captured_inputs if each.dtype != tf.resource]
    return digest([_of_nodes(graph.node), bodies, captured])


def _of_nodes(nodes: Any) -> str:
    """Hash operations, their wiring and their constants, but nothing that holds a layer's name."""
    places = {node.name: place for place, node in enumerate(nodes)}

    def counts(name: str, value: Any) -> bool:
        is_name = value.HasField("func") or value.list.func or value.tensor.string_val
        return not (is_name or name.startswith("_") or name in _NAMING_ATTRIBUTES)

    return digest(
        [
            (
                node.op,
                [places.get(source.split(":")[0]) for source in node.input if source[0] != "^"],
                [(k, v.SerializeToString()) for k, v in sorted(node.attr.items()) if counts(k, v)],
            )
            for node in nodes
        ]
    )
