"""What the files in `format_1/` were made from.

They were written by commit e6a9634, and are never written again:

    PYTHONPATH=CHECKOUT_OF_THAT_COMMIT python tests/released/cases.py
"""

import dataclasses
import inspect
import json
import pkgutil
import shutil
import signal
import tempfile
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import deepclo_tf as clo
from deepclo_tf.cli import main, parser

FOLDER = Path(__file__).with_name("format_1")

# Only that commit's `_write` reads this. Tests read what it wrote, in interface.json.
DOCUMENTED = [
    *(
        f"deepclo_tf:{name}"
        for name in clo.__all__
        if name not in ("datasets", "measures", "models")
    ),
    *(f"deepclo_tf.datasets:{name}" for name in ("load", "Data", "Split")),
    *(f"deepclo_tf.measures:{name}" for name in clo.measures.__all__),
    *(f"deepclo_tf.models:{name}" for name in ("build", "names")),
    "deepclo_tf.models.fixres:at_resolution",
    "deepclo_tf.models.fixres:freeze_for_fixres",
    "deepclo_tf.models.original_head:build_with_original_head",
    "deepclo_tf.experiments.metrics:evaluate",
    "deepclo_tf.experiments.profile:profile",
    "deepclo_tf.experiments.report:write_report",
]

NOISY = [
    "--label-noise",
    "0.3",
    "--data",
    "large.npz",
    "--model",
    "nets:linear",
    "--batch-size",
    "32",
]
# The arm and its flags, and the step at which it was cut off.
RUNS = {
    "staged": (["--curriculum", "lgl:similar+select:stale+resolution"], 15),
    "judged": (["--curriculum", "syllabus:l1,window=4,backups=entropy,pi=6,tolerance=0"], 8),
    "taught": (["--curriculum", "pacing:teacher", "--schedule", "plateau", "--steps", "60"], 40),
    "auto": (["--curriculum", "auto,steps=200,learning_rate=0.1", *NOISY], 45),
    "adamw": (["--optimizer", "adamw", "--data", "twice.npz"], 9),
    "folder": (["--data", "photos"], 9),
}
SHARED = ["--data", "small.npz", "--model", "nets:tiny", "--steps", "24", "--batch-size", "8"]
SHARED += ["--optimizer", "adam", "--learning-rate", "0.02"]
COMPARISON = ["compare", *SHARED, "--curricula", "pacing:entropy", "--seeds", "2"]

NETS = """
import keras

def tiny(input_shape, num_classes):
    layers = [keras.Input((None, None, 1)), keras.layers.Rescaling(1 / 255)]
    layers += [keras.layers.Conv2D(8, 2, activation="relu"), keras.layers.GlobalMaxPooling2D()]
    return keras.Sequential([*layers, keras.layers.Dense(num_classes)])

def linear(input_shape, num_classes):
    layers = [keras.Input(input_shape), keras.layers.Rescaling(1 / 255), keras.layers.Flatten()]
    return keras.Sequential([*layers, keras.layers.Dense(num_classes)])
"""


def images_and_labels(count):
    """4×4 images whose first two pixels spell their row."""
    rows, pixels = np.arange(count)[:, None], np.arange(16)
    labels = np.arange(count) % 6
    images = (labels[:, None] + 2) * (pixels + 3) * 37 % 200 + rows * (pixels + 1) ** 2 % 53
    images[:, 0], images[:, 1] = np.divmod(np.arange(count), 256)
    return images.astype("uint8").reshape(count, 4, 4, 1), labels


def lay_out_inputs(folder):
    """Write the data and the model that the runs name."""
    (folder / "nets.py").write_text(NETS)
    for name, count in (("small", 150), ("large", 1500)):
        images, labels = images_and_labels(count)
        np.savez(folder / f"{name}.npz", x_train=images, y_train=labels)
    images, labels = images_and_labels(60)
    np.savez(
        folder / "twice.npz", x_train=np.tile(images, (2, 1, 1, 1)), y_train=np.tile(labels, 2)
    )
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / "photos" / str(label) / f"{row}.png")


def courses():
    return {
        "shuffle": None,
        "pacing": clo.Pacing("entropy"),
        "lgl": clo.LocalToGlobal(stages=3),
        "stale": clo.Pacing("random") + clo.Selection("stale"),
        "random": clo.Selection("random") + clo.Resolution(),
    }


def course_of(curriculum, **options):
    names = {}
    exec(NETS, names)
    keras.utils.set_random_seed(0)
    model = names["tiny"](None, 6)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    examples = clo.Examples(*images_and_labels(120), **options)
    return model, clo.Course(model, examples, curriculum, steps=30, batch_size=8, seed=3)


def signature_of(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def flags_of_commands():
    (commands,) = (each for each in parser.build()._actions if each.choices)
    return {
        name: sorted(flag for action in command._actions for flag in action.option_strings)
        for name, command in commands.choices.items()
    }


def _interface():
    signatures = {}
    for path in DOCUMENTED:
        thing = pkgutil.resolve_name(path)
        if path.endswith("InputError"):
            continue
        signatures[path] = signature_of(thing)
        for name, member in vars(thing).items() if inspect.isclass(thing) else ():
            if not name.startswith(("_", "on_")) and not dataclasses.is_dataclass(thing):
                is_property = isinstance(member, property)
                if is_property or callable(getattr(thing, name)):
                    described = None if is_property else signature_of(getattr(thing, name))
                    signatures[f"{path}.{name}"] = described
    return {"signatures": signatures, "flags": flags_of_commands()}


def _write():
    import contextlib

    from deepclo_tf.experiments.progress import Progress

    from deepclo_tf.experiments import checkpoints

    FOLDER.mkdir()
    (FOLDER / "interface.json").write_text(json.dumps(_interface()) + "\n")
    clo.Scores(clo.Examples(*images_and_labels(120)), "entropy").save(FOLDER / "scores.npz")

    for name, curriculum in courses().items():
        model, course = course_of(curriculum)
        first = [[part.numpy() for part in batch] for batch in course.dataset().take(12)]
        model.fit(course.dataset().prefetch(2), steps_per_epoch=12, callbacks=[course], verbose=0)
        course.set_state(state := course.get_state())
        then = [[part.numpy() for part in batch] for batch in course.dataset().take(12)]
        checkpoints.save(
            FOLDER / f"course-{name}.npz", {"first": first, "state": state, "then": then}
        )

    with tempfile.TemporaryDirectory() as inputs, contextlib.chdir(inputs):
        lay_out_inputs(Path(inputs))
        assert main([*COMPARISON, "--out", str(FOLDER / "comparison")]) == 0
        shutil.rmtree(FOLDER / "comparison/figures")
        (FOLDER / "comparison/report.html").unlink()
        for name, (flags, last) in RUNS.items():
            Progress.step = lambda self, step: None
            assert main(["train", *SHARED, *flags, "--out", name]) == 0
            Progress.step = lambda _, step, last=last: (
                step == last and signal.raise_signal(signal.SIGINT)
            )
            assert main(["train", *SHARED, *flags, "--out", str(FOLDER / name)]) == 130
            shutil.copy(f"{name}/result.json", FOLDER / f"{name}-unbroken.json")
    for lock in FOLDER.rglob(".lock"):
        lock.unlink()


if __name__ == "__main__":
    _write()
