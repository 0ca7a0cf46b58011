"""Find wrong labels, near-duplicates and outliers."""

from deepclo_tf.scores.audit.judging import audit
from deepclo_tf.scores.audit.noise import Noise, estimate_noise
from deepclo_tf.scores.audit.result import Audit
from deepclo_tf.scores.audit.splits import DataAudit, audit_data

__all__ = ["Audit", "DataAudit", "Noise", "audit", "audit_data", "estimate_noise"]
