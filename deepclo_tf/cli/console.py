"""Keep stderr for the command's own progress and warnings."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator

_STDERR = 2


@contextlib.contextmanager
def messages_on_stderr() -> Iterator[None]:
    """Show the package's log, and each warning once as a plain line."""
    logger, handler = logging.getLogger("deepclo_tf"), logging.StreamHandler(sys.stderr)
    before = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    shown: set[str] = set()

    def show(message: Warning | str, *where: object, **more: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            logger.warning("Note: %s", message)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


def start_tensorflow() -> None:
    """Import TensorFlow in silence, unless the user has set its log level."""
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Its C++ code writes before it reads that level, straight to the file descriptor.
    stderr = os.dup(_STDERR)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        import tensorflow as tf

        tf.config.list_physical_devices()
    finally:
        os.dup2(stderr, _STDERR)
        os.close(stderr)
    tf.get_logger().setLevel(logging.ERROR)
