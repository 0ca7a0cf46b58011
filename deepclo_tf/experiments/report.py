"""The released import path of `write_report`."""

from deepclo_tf.reports import write_report

__all__ = ["write_report"]
