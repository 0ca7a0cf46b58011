"""Train on what a label audit believes, in place of the labels."""

import math
from collections.abc import Collection

import numpy as np
from scipy import stats

from deepclo_tf.auditing import Audit
from deepclo_tf.curricula.registry import register
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.view import View
from deepclo_tf.errors import InputError
from deepclo_tf.scores.transfer import Audited, Transfer

_ADMISSION = 0.5  # The share of the course after which the least sure example is in.


@register("relabel", checks=("relabel,backbone=pixels",))
class Relabel(Curriculum):
    """Train each example towards P(true class | image, label), as an audit estimates it.

    A trusted label stays all but as it is, a plainly wrong one is replaced, and a doubtful one is
    shared between the likely classes. Where the audit could not judge, the labels stand. This is
    the E step of Raykar et al. (2010), with a classifier on pretrained features.

    Examples without a label train towards P(class | image). They join the labelled ones over the
    first half of the course, in each class from the surest to the least sure.

    Source: *Learning from Crowds*, read against its abstract. They have several labels for each
    example, and we have one.

    Args:
        audit: from `clo.audit`, of the course's examples in their order. By default the course
            audits its images itself. Either way, it is charged for the embedding and the audit.
        backbone: for that audit, as in `clo.audit`.

    >>> from deepclo_tf import Resolution
    >>> (Relabel(backbone="resnet18") + Resolution()).name
    'relabel+resolution'
    """

    lag = math.inf
    needs_ids = True
    unused: Collection[str] = ("pool",)

    def __init__(self, audit: Audit | None = None, *, backbone: str | None = None) -> None:
        if audit is not None and not isinstance(audit, Audit):
            raise InputError(f"audit must come from clo.audit; received {audit!r:.60}.")
        if audit is not None and backbone is not None:
            raise InputError("The audit is made already, so omit backbone.")
        self._source = Transfer(backbone) if audit is None else audit

    def start(self, view: View) -> None:
        classes = view.num_classes
        audited = Audited.for_course(view, self._source)
        self.explanation = audited.findings
        self._posteriors = audited.posteriors
        self._padding = ((0, 0), (0, classes - audited.posteriors.shape[1]))
        if view.examples.has_unlabelled:
            self._admit_unlabelled(view, audited)

    def _admit_unlabelled(self, view: View, audited: Audited) -> None:
        if rivals := [each.name for each in view.curricula if each.uses("pool")]:
            raise InputError(
                f"{rivals[0]} decides the pool of examples, and so does relabel where some have "
                "no label. Leave those examples out, or keep relabel alone."
            )
        self.unused = ()
        is_labelled = view.examples.classes >= 0
        has_class = is_labelled | (audited.confidence > 0)
        self._posteriors = audited.posteriors * has_class[:, None]
        suggested = np.flatnonzero(has_class & ~is_labelled)
        order = _surest_first(audited.posteriors[suggested])
        self._order = np.concatenate([np.flatnonzero(is_labelled), suggested[order]])
        self._labelled = int(is_labelled.sum())
        self.explanation = [
            *audited.findings,
            f"Of {np.sum(~is_labelled):,} examples without a label, {len(suggested):,} are "
            "admitted with a suggested one, the surest first.",
        ]

    def pool(self, view: View) -> np.ndarray:
        share = min(1, view.step / (_ADMISSION * view.steps))
        return self._order[: self._labelled + round(share * (len(self._order) - self._labelled))]

    def targets(self, view: View, ids: np.ndarray) -> np.ndarray:
        rows = np.pad(self._posteriors[ids], self._padding)
        if view.active is not None:
            rows *= view.active
            rows /= rows.sum(axis=1, keepdims=True)
        return rows

    def get_state(self) -> State:
        return {}


def _surest_first(posteriors: np.ndarray) -> np.ndarray:
    """Order the rows by their rank within their likeliest class, so no class comes late."""
    classes, ranks = posteriors.argmax(axis=1), np.empty(len(posteriors))
    for label in np.unique(classes):
        is_member = classes == label
        # Certainties tie in float32, and a shared rank would admit them all at once.
        places = stats.rankdata(-posteriors[is_member, label], "ordinal")
        ranks[is_member] = places / (len(places) + 1)
    return np.argsort(ranks, kind="stable")
