"""Image classifiers with one contract: pixels of 0–255 in, float32 logits out."""

from deepclo_tf.models.building import build, names

__all__ = ["build", "names"]
