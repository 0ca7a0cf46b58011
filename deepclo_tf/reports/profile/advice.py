"""Rules of thumb that turn a profile into commands, arms to compare, and cautions."""

import math
import shlex
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from deepclo_tf import text
from deepclo_tf.comparisons.statistics import ADVISED_SEEDS, ERROR_RATE, advised_seeds
from deepclo_tf.datasets import Data
from deepclo_tf.recipes.metrics import SKEW
from deepclo_tf.reports.profile.distributions import STRONG, Distribution
from deepclo_tf.runs.records import WEIGHTED_BASELINE

_WINDOW = 16
_LARGE_SIDE = 64
_NOTABLE_SHIFT = 0.05
_OF_JOINT_HISTOGRAMS = ("je", "mi", "ce", "iv", "nmi")


def commands(flags: Sequence[str], arms: Collection[str], *, has_scores: bool) -> dict[str, str]:
    """Return whole commands for the data that `flags` name, each with what it is for."""

    def command(name: str, *more: str) -> str:
        return shlex.join(["deepclo", name, *flags, *more])

    found = {
        command("audit"): (
            "Look for wrong labels first. Where there are many, repairing them gains more than any "
            "order of the images that we have measured."
        )
    }
    if not has_scores:
        found[command("profile", "--scores")] = (
            "To see the easiest and hardest images with their names, profile again with --scores. "
            "That trains a small model."
        )
    seeds = advised_seeds(len(arms))
    more_seeds = ["--seeds", str(seeds)] if seeds > ADVISED_SEEDS else []
    found[command("compare", *more_seeds, "--curricula", *arms)] = (
        "Then compare some curricula with plain shuffling. The choice below is only a heuristic: "
        "the comparison tells whether one helps."
    )
    return found


def suggested_arms(found: Sequence[Distribution], data: Data, bins: int) -> dict[str, str]:
    """Return arms, each with the reason to try it. The likeliest to help come first."""
    arms = {
        "relabel": (
            "Trains on the labels as the audit repairs them. Leave it out if the audit flags few."
        ),
        "auto": "Checks a few aids on held-out examples as it trains, and keeps those that suit.",
    }
    if min(data.image_shape[:2]) >= _LARGE_SIDE:
        arms["fast"] = "Saves time by starting on smaller images, which can pay at this image size."
    sizes = np.bincount(data.train.labels)
    if (skew := sizes.max() / sizes[sizes > 0].min()) > SKEW:
        arms[WEIGHTED_BASELINE] = (
            f"The largest class is {skew:.1f} times the smallest, so a curriculum must also beat "
            "plain class weights."
        )
    usable = [each for each in found if each.is_built_in and not each.is_constant]
    if any(each.name == "entropy" for each in usable):
        arms["pacing:entropy"] = "Starts on the plainest images of each class, and adds the rest."
    if mixing := [each for each in usable if each.confounding < STRONG]:
        best = min(mixing, key=lambda each: each.confounding)
        arms[f"syllabus:{best.name},window={_WINDOW}{f',bins={bins}' * (bins != 256)}"] = (
            f"Deep-CLO: sorts {_WINDOW} batches at a time by {best.title}, which depends little on "
            "the class. No measure has beaten shuffling in our own comparisons."
        )
    return arms


def cautions(found: Sequence[Distribution], data: Data, bins: int) -> Iterator[str]:
    if data.unlabelled:
        yield f"Leaving aside {text.counted(len(data.unlabelled), 'image')} without a label."
    if constant := [each.title for each in found if each.is_constant]:
        yield f"The same for every image, so unable to order them: {text.listed(constant)}."
    if confounded := [each.title for each in found if each.confounding >= STRONG]:
        yield (
            f"The classes differ strongly in {text.listed(confounded)}. Sorting many batches by "
            "such a measure leaves each batch with fewer classes."
        )
    shifted = [
        each.title
        for each in found
        if each.shift[0] >= _NOTABLE_SHIFT and each.shift[1] < ERROR_RATE / len(found)
    ]
    if shifted:
        yield (
            f"Train and test images differ in {text.listed(shifted)}. Check that both were "
            "collected and processed alike."
        )
    size = math.prod(data.image_shape)
    joint = [each.name for each in found if each.is_built_in and each.name in _OF_JOINT_HISTOGRAMS]
    if joint and bins > 2 and size < bins**2:
        fitting = 2 ** max(1, int(math.log2(size) / 2))
        yield (
            f"An image's {size:,} values are too few to fill a histogram of {bins}×{bins} pairs, "
            f"which distorts {text.listed(joint)}. Profile again with --bins {fitting}."
        )
