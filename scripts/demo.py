"""Deep-CLO at work on scikit-learn's digits, and then a curriculum that helps. It runs offline."""

import sys
import warnings

import numpy as np

import deepclo_tf as clo
from deepclo_tf.cli import console, main

console.start_tensorflow()  # Without its start-up messages.

import keras
import tensorflow as tf

SHADES = np.array(list(" .+#"))
COMPARISON = (
    "compare --data digits --label-noise 0.4 --noise-kind next --steps 200 --batch-size 32 "
    "--curricula relabel"
)


def draw(title, images):
    print(f"\n{title}")
    for rows in SHADES[images[..., 0] // 64].transpose(1, 0, 2):
        print("  ".join(map("".join, rows)).rstrip())


def show_an_ordered_batch(images):
    print("1. Deep-CLO orders images by a measure. Under l2, each is followed by the nearest one.")
    draw("Eight digits, as they come:", images)
    draw("In order:", images[clo.order(images, "l2").numpy()])


def show_a_replacement(images, labels):
    print("\n2. Ordered over four batches, those hold too few classes, and training suffers.")
    print(
        "Deep-CLO watches the loss over that of ordinary training, ω, and replaces the measure.\n"
    )
    keras.utils.set_random_seed(0)
    model = clo.models.build("small_cnn", input_shape=(8, 8, 1), num_classes=10)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    batches = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(len(labels)).batch(32)
    syllabus = clo.Syllabus("l2", backups=["mi"], window=4)
    warnings.filterwarnings("ignore", r"\w+ is unfit")  # Every check is printed below.
    history = clo.fit(model, batches, epochs=2, verbose=0, curriculum=syllabus)
    for check in history.fitness.decisions:
        print(f"Step {check.step}: {check.measure}, ω = {check.omega:.2f}, {check.signal}")


if __name__ == "__main__":
    digits = clo.datasets.load("digits").train
    show_an_ordered_batch(digits.images[:][np.isin(digits.labels, [0, 1])][:8])
    show_a_replacement(digits.images[:], digits.labels)
    print("\n3. Does a curriculum help? Here 40% of the labels are made wrong on purpose.\n")
    print(f"$ deepclo {COMPARISON}", flush=True)
    sys.exit(main([*COMPARISON.split(), *sys.argv[1:]]))
