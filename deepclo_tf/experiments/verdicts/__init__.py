"""What a comparison found: a verdict for each arm, beside its cost."""

from deepclo_tf.experiments.verdicts.findings import Arm, Summary
from deepclo_tf.experiments.verdicts.judging import summarise

__all__ = ["Arm", "Summary", "summarise"]
