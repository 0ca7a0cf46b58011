"""Image measures as TensorFlow graph functions."""

from deepclo_tf.measures.registry import get, names

__all__ = ["get", "names"]
