"""Labelled images from arrays, folders and TensorFlow Datasets, all in one form."""

from deepclo_tf.datasets import cache, unlabelled
from deepclo_tf.datasets.data import Data, Split
from deepclo_tf.datasets.source import load

__all__ = ["Data", "Split", "cache", "load", "unlabelled"]
