"""Copy a model's training state, and put it back bit for bit."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from deepclo_tf._compat import versions
from deepclo_tf.errors import InputError


class Snapshot:
    """The values that some variables held when it was made."""

    def __init__(
        self, variables: Sequence[Any], values: Sequence[np.ndarray] | None = None
    ) -> None:
        self._variables = variables
        self.values = [np.array(v.numpy()) for v in variables] if values is None else list(values)

    def restore(self, *, but: Any = None) -> None:
        for variable, value in zip(self._variables, self.values, strict=True):
            if variable is not but:
                variable.assign(value)


def training_variables(model: keras.Model) -> list[Any]:
    """Return all that decides the next step. Unlike saved weights, it includes Dropout's seeds."""
    check_compiled(model)
    if not model.built:
        raise InputError(
            "The model has no weights yet, so there is no state to return to. Start it with "
            "keras.Input(shape), or call it once on a batch."
        )
    return [*model.variables, *versions.built_optimizer_variables(model)]


def check_compiled(model: keras.Model) -> None:
    """Refuse a model whose single steps a callback cannot follow."""
    if getattr(model, "optimizer", None) is None:
        raise InputError("The model is not compiled. Call model.compile(optimizer, loss) first.")
    if (steps := versions.steps_per_execution(model)) != 1:
        raise InputError(
            f"With steps_per_execution={steps}, callbacks do not see single steps. "
            "Compile the model with steps_per_execution=1."
        )


@contextlib.contextmanager
def borrowed(model: keras.Model) -> Iterator[None]:
    """Train the model inside this block, and find it untouched afterwards."""
    snapshot = Snapshot(training_variables(model))
    history = getattr(model, "history", None)
    try:
        yield
    finally:
        snapshot.restore()
        model.reset_metrics()
        model.history = history
        model.stop_training = False
