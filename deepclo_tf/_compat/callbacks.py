"""The other callbacks of the same `fit`."""

import inspect
from typing import TypeVar

import keras

Kind = TypeVar("Kind")


def fellows(kind: type[Kind]) -> list[Kind]:
    """From inside a callback's hook, return the callbacks of this kind that run beside it.

    Keras gives a callback no handle on its list, so the list is found among the hook's callers.
    That spares users from wiring callbacks to one another, and from any rule about their order.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self")
        if isinstance(caller, keras.callbacks.CallbackList):
            return [callback for callback in caller.callbacks if isinstance(callback, kind)]
    return []
