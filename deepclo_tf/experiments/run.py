"""One run: an arm trained with one seed, resumable, into one folder."""

import dataclasses
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from deepclo_tf import files
from deepclo_tf.costs import Cost
from deepclo_tf.errors import DivergedError
from deepclo_tf.experiments import checkpoints, fixres, identity, metrics, recipes, records, task
from deepclo_tf.experiments.assembly import Assembly
from deepclo_tf.experiments.monitor import Monitor
from deepclo_tf.experiments.progress import Progress
from deepclo_tf.experiments.records import Record, RunFolder
from deepclo_tf.experiments.score_sources import write_suspects
from deepclo_tf.experiments.served import ServedImages
from deepclo_tf.experiments.settings import RunSettings
from deepclo_tf.experiments.study import Study
from deepclo_tf.training import predictions, versions
from deepclo_tf.training.snapshot import Snapshot, training_variables
