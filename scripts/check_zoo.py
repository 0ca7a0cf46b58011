"""Check every network of the zoo, each in a process of its own, and print a Markdown table.

    python scripts/check_zoo.py build --out zoo
    python scripts/check_zoo.py learn --out zoo --data cifar10.npz --classes 6 8
    python scripts/check_zoo.py tune --out zoo --data flower_photos --models resnet18

`build` compares the parameter count with the published one, trains a step, saves and reloads.
`learn` trains one member of each family on real images. `tune` fine-tunes pretrained networks at
their default rates and on either side of them. A network that has passed is skipped when the
command is run again.
"""

import argparse
import gc
import json
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from deepclo_tf import models
from deepclo_tf.models import zoo

# With 1,000 classes (resnet20: 10). Papers count trainable parameters; Keras's table of
# applications and TF-Slim count BatchNorm's statistics too.
PUBLISHED_TRAINABLE = {
    "resnet20": 270_000,
    "resnet18": 11_689_512,
    "resnext50": 25_030_000,
    "resnext101": 44_180_000,
    "bit_r50x1": 25_550_000,
    "bit_r152x4": 936_530_000,
    "efficientnet_l2": 480_000_000,
    "mobilenet_v3_small": 2_540_000,
    "mobilenet_v3_large": 5_480_000,
    "vit_b16": 86_570_000,
    "vit_b32": 88_220_000,
    "vit_l16": 304_330_000,
    "vit_l32": 305_510_000,
    "dinov2_small": 22_060_000 + 385_000,  # Published without a classifier.
}
# The size of the images, where the count depends on it.
SIDES = dict.fromkeys(("vgg16", "vit_b16", "vit_b32", "vit_l16", "vit_l32"), 224)
SIDES["dinov2_small"] = 518
PUBLISHED_IN_ALL = {
    "resnet50": 25_636_712,
    "resnet101": 44_707_176,
    "efficientnet_b0": 5_330_571,
    "efficientnet_b1": 7_856_239,
    "efficientnet_b2": 9_177_569,
    "efficientnet_b3": 12_320_535,
    "efficientnet_b4": 19_466_823,
    "efficientnet_b5": 30_562_527,
    "efficientnet_b6": 43_265_143,
    "efficientnet_b7": 66_658_687,
    "efficientnet_v2l": 119_000_000,
    "mobilenet_v1": 4_253_864,
    "inception_v2": 10_173_112 + 1_025_000,  # Published without its classifier.
    "inception_v3": 23_851_784,
    "vgg16": 138_357_544,
    "densenet121": 8_062_504,
    "nasnet_mobile": 5_326_716,
    "nasnet_large": 88_949_818,
}
# One member of each family, with Adam's peak rate: lower without BatchNorm.
LEARNING_RATES = {
    "small_cnn": 1e-3,
    "resnet20": 1e-3,
    "resnet50": 1e-3,
    "resnext50": 1e-3,
    "bit_r50x1": 1e-4,
    "efficientnet_b0": 1e-3,
    "mobilenet_v1": 1e-3,
    "mobilenet_v3_small": 1e-3,
    "inception_v2": 1e-3,
    "inception_v3": 1e-3,
    "vgg16": 1e-4,
    "densenet121": 1e-3,
    "nasnet_mobile": 1e-3,
}
BATCH_SIZE = 16
TUNING_BATCH = 32
HELD_OUT = 400

Row = dict[str, Any]


def check_build(name: str, options: argparse.Namespace) -> Row:
    import keras

    keras.utils.set_random_seed(0)
    side = SIDES.get(name, 32)
    num_classes = 10 if name in ("small_cnn", "resnet20") else 1000
    model = models.build(name, input_shape=(side, side, 3), num_classes=num_classes)
    counted = model.weights if name in PUBLISHED_IN_ALL else model.trainable_weights
    parameters = sum(int(np.prod(variable.shape)) for variable in counted)
    published = (PUBLISHED_TRAINABLE | PUBLISHED_IN_ALL).get(name)
    excess = parameters / published - 1 if published else 0.0

    # With fewer images, BatchNorm over 1×1 feature maps makes the gradient explode.
    count = 8 if side == 32 else 1
    images = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), dtype="uint8")
    first_kernel = next(v for v in model.trainable_weights if len(v.shape) == 4)
    before = first_kernel.numpy()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # For a single step, tracing a graph would take longer than running without one.
    model.compile(keras.optimizers.SGD(1e-4), loss, run_eagerly=True)
    model.train_on_batch(images, np.arange(len(images)))
    logits = model(images).numpy()
    trains = bool(np.isfinite(logits).all() and (first_kernel.numpy() != before).any())

    with tempfile.TemporaryDirectory(dir=options.out) as folder:
        model.save(f"{folder}/model.keras")
        del model, counted  # The largest network takes 3.7 GB.
        gc.collect()
        reloaded = keras.models.load_model(f"{folder}/model.keras", compile=False)
    reloads = np.array_equal(reloaded(images), logits)
    return {
        "Parameters": f"{parameters:,}",
        "Published": f"{published:,}" if published else "",
        "Difference": f"{excess:+.2%}" if published else "",
        "Trains": trains,
        "Reloads": reloads,
        "Passed": abs(excess) <= 0.01 and trains and reloads,
    }


def check_learning(name: str, options: argparse.Namespace) -> Row:
    import keras

    with np.load(options.data) as data:
        images, labels = data["x_train"], data["y_train"].ravel()
    classes = np.unique(options.classes)
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(np.isin(labels, classes)))
    images, labels = images[chosen], np.searchsorted(classes, labels[chosen])
    train = np.resize(np.arange(HELD_OUT, len(labels)), options.steps * BATCH_SIZE)

    keras.utils.set_random_seed(0)
    model = models.build(name, input_shape=images.shape[1:], num_classes=len(classes))
    rate = keras.optimizers.schedules.CosineDecay(LEARNING_RATES[name], options.steps)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, jit_compile=False)
    model.fit(images[train], labels[train], batch_size=BATCH_SIZE, verbose=0)

    accuracy = np.mean(np.argmax(model(images[:HELD_OUT]), axis=1) == labels[:HELD_OUT])
    chance = np.bincount(labels[:HELD_OUT]).max() / HELD_OUT
    return {
        "Steps": options.steps,
        "Accuracy": f"{accuracy:.1%}",
        "Chance": f"{chance:.1%}",
        "Passed": bool(accuracy >= (1 + chance) / 2),
    }


def check_tuning(name: str, options: argparse.Namespace) -> Row:
    """Fine-tune under the runner's recipe. It passes unless another rate is 5 points better."""
    import keras

    from deepclo_tf import datasets

    data = datasets.load(options.data, image_size=96)
    order = np.random.default_rng(0).permutation(len(data.train))
    judged, batches = order[:HELD_OUT], np.resize(order[HELD_OUT:], (options.steps, TUNING_BATCH))
    task = {"input_shape": data.image_shape, "num_classes": len(data.class_names)}
    keras.utils.set_random_seed(0)
    model = models.build(name, **task, weights="pretrained")
    for kernel in model.trainable_weights:
        kernel.regularizer = keras.regularizers.L2(5e-4 / 2) if len(kernel.shape) > 1 else None
    start = model.get_weights()
    progress = (np.arange(options.steps) + 0.5) / options.steps
    triangle = np.minimum(progress / 0.2, (1 - progress) / 0.8)

    row: Row = {"Passed": True}
    for kind, optimizer in (
        ("sgd", keras.optimizers.SGD(momentum=0.9, nesterov=True)),
        ("adam", keras.optimizers.Adam()),
    ):
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer, loss, jit_compile=False)
        accuracies = []
        for factor in (1 / 4, 1, 4):
            peak = factor * zoo.fine_tuning_rate(name, kind, TUNING_BATCH)
            model.set_weights(start)
            for variable in optimizer.variables:
                variable.assign(np.zeros(variable.shape))
            for rows, share in zip(batches, triangle, strict=True):
                optimizer.learning_rate = peak * share
                model.train_on_batch(data.train.images[rows], data.train.labels[rows])
            logits = model.predict(data.train.images[judged], verbose=0)
            accuracies.append(np.mean(logits.argmax(axis=1) == data.train.labels[judged]))
            row[f"{kind} ×{factor:g}"] = f"{accuracies[-1]:.1%} at {peak:g}"
        row["Passed"] &= bool(accuracies[1] > max(accuracies) - 0.05)
    return row


def run_alone(name: str, options: argparse.Namespace) -> Row:
    """Run one check in a new process, so that its memory is returned and a crash is survived."""
    started = time.monotonic()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["keras"])  # Import TensorFlow once, not once a network.
    with ProcessPoolExecutor(1, context) as process:
        try:
            row = process.submit(options.check, name, options).result()
        except Exception as error:
            row = {"Passed": False, "Error": " ".join(repr(error).split())[:300]}
    return {"Model": f"`{name}`", **row, "Seconds": round(time.monotonic() - started)}


def markdown(rows: list[Row]) -> str:
    def cell(value: Any) -> str:
        return ("yes" if value else "NO") if isinstance(value, bool) else str(value)

    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = [[cell(row.get(column, "")) for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [columns, ["---"] * len(columns), *body])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    modes = parser.add_subparsers(dest="mode", required=True)
    build, learn, tune = (modes.add_parser(mode) for mode in ("build", "learn", "tune"))
    for mode, check, names in (
        (build, check_build, models.names()),
        (learn, check_learning, list(LEARNING_RATES)),
        (tune, check_tuning, list(zoo.PRETRAINED)),
    ):
        mode.set_defaults(check=check)
        mode.add_argument("--out", type=Path, required=True, help="folder for the results")
        mode.add_argument("--models", nargs="+", choices=names, default=names, metavar="NAME")
    learn.add_argument("--data", type=Path, required=True, help=".npz with x_train and y_train")
    learn.add_argument("--classes", type=int, nargs="+", required=True, help="labels to tell apart")
    learn.add_argument("--steps", type=int, default=100)
    tune.add_argument("--data", required=True, help="any source that datasets.load reads")
    tune.add_argument("--steps", type=int, default=30)
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in options.models:
        record = options.out / f"{options.mode}_{name}.json"
        if not (record.exists() and json.loads(record.read_text())["Passed"]):
            record.write_text(json.dumps(run_alone(name, options)))
        rows.append(json.loads(record.read_text()))
        print(rows[-1], file=sys.stderr)
    print(markdown(rows))
    return 0 if all(row["Passed"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
