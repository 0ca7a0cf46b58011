"""Ask where meta-learnt weights go, with checked and with unchecked labels to trust.

    python scripts/benchmark/meta_weights.py reweight --data TRUE.npz --label-noise 0.18

The method is reweight or net. The flags are those of `deepclo compare`, and the labels in the file
must be right.
"""

import sys

import numpy as np

import deepclo_tf as clo
from deepclo_tf.cli import console, parser

# The arms of each method, and whether they have checked labels.
ARMS = {
    "reweight": [("meta_weights:reweight", False), ("The same with checked labels", True)],
    "net": [("meta_weights with checked labels", True)],
}


class Watched(clo.MetaWeights):
    """Prints what its weights did. Only a benchmark knows which labels are right."""

    def __init__(self, method, data, *, checked):
        super().__init__(method)
        self._data, self._checked = data, checked

    def start(self, view):
        with np.load(self._data) as file:
            truth = dict(
                zip(map(np.ndarray.tobytes, file["x_train"]), file["y_train"], strict=True)
            )
        images = view.examples.images(np.arange(len(view.examples)))
        self._is_right = view.examples.classes == [truth[each.tobytes()] for each in images]
        if self._checked:
            right = np.flatnonzero(self._is_right)
            trusted = view.random("checked").choice(right, len(images) // 10, replace=False)
            super().__init__(self._method, trusted=trusted)
        self._seen = []
        super().start(view)

    def weights(self, view, ids):
        weights = super().weights(view, ids)
        wrong = weights[~self._is_right[ids]].sum() / (weights.sum() or 1)
        effective = weights.sum() ** 2 / (np.square(weights).sum() or 1)
        self._seen.append([wrong, np.mean(weights == 0), effective])
        if view.step == view.steps - 1:
            wrong, zero, effective = np.mean(self._seen, axis=0)
            print(f"Wrong labels got {wrong:.1%} of the weight, and {zero:.0%} of weights were 0.")
            print(f"A batch counted as {effective:.0f} examples of equal weight.")
        return weights


if __name__ == "__main__":
    flags = vars(parser.build().parse_args(["compare", *sys.argv[2:]]))
    del flags["command"], flags["config"]
    method = sys.argv[1]
    arms = {name: Watched(method, flags["data"], checked=checked) for name, checked in ARMS[method]}
    with console.messages_on_stderr():
        print(clo.compare(curricula=arms, **flags))
