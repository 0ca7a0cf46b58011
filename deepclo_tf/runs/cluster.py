"""Join the workers that `TF_CONFIG` names, and keep all but the chief out of the run's folder.

In `deepclo train` on several machines:

- Every worker needs the data, loads the whole batch, and trains on its own rows of it. So loading
  and scoring are no faster than on one machine, and BatchNorm sees one replica's rows.
- Workers take the chief's losses for every decision, so they select, replace and roll back
  together.
- Only the chief writes `--out`, and the workers need no shared disk. If one dies, the others stop.
  Start them all again, and they resume from the chief's checkpoint.
"""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from deepclo_tf._compat import distribution, versions
from deepclo_tf.errors import InputError

_DECIDING_FILES = ("config.json", "result.json", "scores.npz", "checkpoint.npz", "candidates.npz")
_LOST_WORKER = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


@contextlib.contextmanager
def joined(out: Path) -> Iterator[Path]:
    """Enter the cluster's scope, if there is one, and yield the folder that this worker may write.

    Other workers get a temporary copy of the chief's folder, so they need no shared disk.
    """
    if not _names_a_cluster():
        yield out
        return
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    is_chief = strategy.extended.should_checkpoint
    try:
        with tempfile.TemporaryDirectory() as private, strategy.scope():
            for name in _DECIDING_FILES:
                own = (out / name).read_bytes() if is_chief and (out / name).exists() else b""
                contents = _from_chief(strategy, own)
                if contents and not is_chief:
                    Path(private, name).write_bytes(contents)
            yield out if is_chief else Path(private)
            # No worker leaves the second meeting, and exits, until all have left the first.
            _from_chief(strategy, b"")
            with contextlib.suppress(*_LOST_WORKER):
                _from_chief(strategy, b"")
    except _LOST_WORKER as error:
        raise ConnectionError("Lost contact with another worker") from error


def check_agreement(config: dict[str, object]) -> None:
    """Refuse to train beside a chief that has other settings or data."""
    strategy = tf.distribute.get_strategy()
    if distribution.has_workers(strategy):
        own = json.dumps(config).encode()
        if _from_chief(strategy, own) != own:
            raise InputError("The chief has other settings or data. Give each worker the same.")


def _names_a_cluster() -> bool:
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = resolver.cluster_spec().as_dict()
        if jobs:
            resolver.cluster_spec().task_address(resolver.task_type, resolver.task_id)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"TF_CONFIG must be JSON with a cluster and this worker's task ({error}); received "
            f"{os.environ['TF_CONFIG']!r}."
        ) from error
    if jobs and (not versions.IS_KERAS_3 or jobs.keys() - {"chief", "worker"}):
        raise InputError("A cluster needs Keras 3, and no tasks but chief and worker in TF_CONFIG.")
    return bool(jobs)


def _from_chief(strategy: tf.distribute.Strategy, contents: bytes) -> bytes:
    # Collective ops take no bytes, so these travel eight at a time, after their count.
    words = np.frombuffer(contents + bytes(-len(contents) % 8), np.int64)
    received = distribution.from_chief(strategy, np.insert(words, 0, len(contents)))
    return received[1:].tobytes()[: received[0]]
