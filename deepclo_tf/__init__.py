"""Curriculum learning for TensorFlow and Keras.

The names in `__all__` are the public interface. They load on first use, so that the command line
can answer without starting TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepclo_tf import datasets, measures, models
    from deepclo_tf.callbacks.baseline import measure_baseline
    from deepclo_tf.callbacks.fitness import SyllabusFitness
    from deepclo_tf.callbacks.stability import Stability
    from deepclo_tf.curricula.auto import Auto
    from deepclo_tf.curricula.course import Course
    from deepclo_tf.curricula.examples import Examples
    from deepclo_tf.curricula.local_to_global import LocalToGlobal
    from deepclo_tf.curricula.pacing import Pacing
    from deepclo_tf.curricula.resolution import Resolution
    from deepclo_tf.curricula.scores import Scores
    from deepclo_tf.curricula.selection import Selection
    from deepclo_tf.curricula.syllabus import Syllabus
    from deepclo_tf.curricula.teacher import Teacher
    from deepclo_tf.errors import InputError
    from deepclo_tf.experiments.comparison import compare
    from deepclo_tf.ordering import order
    from deepclo_tf.patches import order_patches

_PACKAGES = ("datasets", "measures", "models")
_HOMES = {
    "Auto": "curricula.auto",
    "Course": "curricula.course",
    "Examples": "curricula.examples",
    "LocalToGlobal": "curricula.local_to_global",
    "Pacing": "curricula.pacing",
    "Resolution": "curricula.resolution",
    "Scores": "curricula.scores",
    "Selection": "curricula.selection",
    "Stability": "callbacks.stability",
    "Teacher": "curricula.teacher",
    "InputError": "errors",
    "Syllabus": "curricula.syllabus",
    "SyllabusFitness": "callbacks.fitness",
    "measure_baseline": "callbacks.baseline",
    "order": "ordering",
    "order_patches": "patches",
    "compare": "experiments.comparison",
}

__all__ = [
    "Auto",
    "Course",
    "Examples",
    "InputError",
    "LocalToGlobal",
    "Pacing",
    "Resolution",
    "Scores",
    "Selection",
    "Stability",
    "Syllabus",
    "SyllabusFitness",
    "Teacher",
    "compare",
    "datasets",
    "measure_baseline",
    "measures",
    "models",
    "order",
    "order_patches",
]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
