"""The released import path of `profile`."""

from deepclo_tf.reports.profile import Profile, profile

__all__ = ["Profile", "profile"]
