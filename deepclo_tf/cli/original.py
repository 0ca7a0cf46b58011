"""Turn the `[Training]` section of the original Deep-CLO code into settings.

Names take any case and values may be quoted. `#` or `;` starts a comment at the start of a line or
after a space. Any key or section but these is an error. The default, for a key that is empty,
`None` or absent, is in brackets.

- `dataset` or `dataset_dir` becomes `--data`, and one of them is needed. A folder that exists is
  refused beside a `dataset` of `cifar10`, `cifar100`, `mnist`, `fashion_mnist` or `cats_vs_dogs`.
- `model_dir` becomes `--out`. A Windows path is passed over on other systems.
- `model` (`b0`), `batch_size` (32), `learning_rate` (0.001), `optimizer` (`adam`), `epochs` (10,
  and at least 500 steps) and `pooling` (`avg`) become the flags of those names. So does
  `num_classes`, which refuses data with another count.
- `loss_function` must be `SparseCategoricalCrossentropy` or `categorical_crossentropy`.
- `activation` does nothing. The original's head ends in a softmax whatever it says.
- `use_clo` and `syllabus_measure` become `--curriculum syllabus:MEASURE,order=ORDER,method=anchor`
  (`shuffle`).
- `use_por` and `por_measure` become `--patch-measure` (off), and `block_shape` becomes
  `--patch-size` (8). As in the original, `use_por` turns `use_clo` off.
- `rank_order` (0) becomes `ORDER` or `--patch-order`. 0 is `desc` and 1 is `asc`.

`model` takes whatever `--model` does, and the original's names:

- `b0` to `b7` are `efficientnet_b0` to `efficientnet_b7`. `l2` is `efficientnet_v2l`, as in the
  original code. The paper's network is `efficientnet_l2`.
- `inception`, `mobilenet` and `densenet` are `inception_v3`, `mobilenet_v1` and `densenet121`.
- `nasnet` and `nasnetmobile` are `nasnet_large` and `nasnet_mobile`.
- `b16`, `b32`, `l16` and `l32` are `vit_b16` and so on, from `--weights pretrained`.
- `resnext50` and `resnext101` start from random weights, since Keras has no others for them.

Measures keep their names, in lower case, except for these:

- `MI_NORMALIZED` is `nmi`, and `MAX` is `max_norm`.
- `RE` and `COI` are `entropy`, which they equal. `II` is minus entropy, and so reverses the order.
- `EI`, `BI`, `ELI` and `MULTI_I` are refused. They are always 0 in the original, and order nothing.
- `LI`, `IQ` and `CROSS_ENTROPY_PMF` are not offered.
"""

import configparser
import logging
import os
import re
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any

from deepclo_tf.errors import InputError, one_of, whole_number
from deepclo_tf.models.zoo import PRETRAINED, ZOO
from deepclo_tf.recipes.options import names

_MODELS = {f"b{index}": f"efficientnet_b{index}" for index in range(8)} | {
    "l2": "efficientnet_v2l",
    "inception": "inception_v3",
    "mobilenet": "mobilenet_v1",
    "densenet": "densenet121",
    "nasnet": "nasnet_large",
    "nasnetmobile": "nasnet_mobile",
}
_MODELS |= {size: f"vit_{size}" for size in ("b16", "b32", "l16", "l32")}

# Listed again here because the registry loads TensorFlow. A test keeps the two in step.
_SAME_MEASURES = ("entropy", "je", "mi", "ce", "iv", "kl", "ssim", "psnr", "l1", "l2", "max_norm")
_MEASURES = {name: name for name in (*_SAME_MEASURES, "cross_entropy", "nmi")} | {
    "max": "max_norm",
    "mi_normalized": "nmi",
    "re": "entropy",
    "coi": "entropy",
    "ii": "entropy",
}
_ALWAYS_ZERO = ("ei", "bi", "eli", "multi_i")


def zoo_name(name: str) -> str:
    """Return the zoo's name for a model. A user's own model passes through.

    >>> zoo_name("B3"), zoo_name("resnet50"), zoo_name("nets:Tiny")
    ('efficientnet_b3', 'resnet50', 'nets:Tiny')
    """
    if ":" in name or name.lower().endswith(".keras"):
        return name
    name = one_of("model", name, [*_MODELS, *ZOO])
    return _MODELS.get(name, name)


def ranking(key: str, name: str, *, ascending: bool) -> tuple[str, str]:
    """Return the measure and the order that rank as the original's measure `name` does.

    >>> ranking("por_measure", "II", ascending=True)
    ('entropy', 'desc')
    """
    if name.lower() in _ALWAYS_ZERO:
        raise InputError(
            f"{key} is {name}, which is always 0 in the original code and so orders nothing. "
            "Choose another, such as ENTROPY or MI."
        )
    name = one_of(key, name, _MEASURES)
    is_negated = name == "ii"
    return _MEASURES[name], "asc" if ascending != is_negated else "desc"


logger = logging.getLogger(__name__)

Section = dict[str, str]

_SAME_NAME: dict[str, Callable[[str], Any]] = {
    "num_classes": int,
    "batch_size": int,
    "epochs": int,
    "learning_rate": float,
    "optimizer": str,
    "pooling": str,
}
_KEYS = (
    *_SAME_NAME,
    *("dataset", "dataset_dir", "model_dir", "model", "loss_function", "activation"),
    *("use_clo", "syllabus_measure", "rank_order", "use_por", "por_measure", "block_shape"),
)
_ORIGINAL_DEFAULTS = {"model": "b0", "rank_order": "0", "block_shape": "8"}
_NAMED_DATASETS = ("cifar10", "cifar100", "mnist", "fashion_mnist", "cats_vs_dogs")
_DIFFERENCES = (
    "Unlike the original code, this run honours learning_rate, shuffles with or without a "
    "syllabus, validates on held-out training data, and uses correct je, ssim and norms."
)


def translate(text: str, kind: type) -> dict[str, Any]:
    """Return the settings of `kind` that an `.ini` file means, and log where the run differs."""
    section = _ORIGINAL_DEFAULTS | _training_section(text)
    _check_loss(section.get("loss_function", "crossentropy"))
    notes = [_DIFFERENCES]
    settings = {
        "recipe": "original",
        **{key: _value(section, key) for key in _SAME_NAME if key in section},
        **_data(section, notes),
        **_model(section, notes),
        **_out(section, notes),
        **_ordering(section, notes),
    }
    if "curriculum" in settings and "curricula" in names(kind):
        settings["curricula"] = [settings.pop("curriculum")]
    logger.info(" ".join(notes))
    return settings


def _training_section(text: str) -> Section:
    """Return the values that are not empty, without their quotes."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        # An indented line would otherwise continue the value above it.
        parser.read_file((line.strip() for line in text.split("\n")), source="the file")
    except configparser.MissingSectionHeaderError as error:
        raise InputError(f"Line {error.lineno} has no [Training] heading above it.") from None
    except configparser.Error as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{cause:.200}. Give each key once, as key = value.") from None
    headings = parser.sections()
    if [heading.strip().lower() for heading in headings] != ["training"]:
        raise InputError(f"It must have one section, [Training]; found {headings or 'none'}.")
    section: Section = {}
    for key, value in parser.items(headings[0]):
        key = one_of("key", key.replace("-", "_"), _KEYS)
        if key in section:
            raise InputError(f"It gives {key} twice. Keep one.")
        section[key] = _unquoted(key, value)
    return {key: value for key, value in section.items() if value.lower() not in ("", "none")}


def _unquoted(key: str, value: str) -> str:
    if not value.startswith(tuple("\"'“‘")):
        return value
    if not value[1:].endswith(tuple("\"'”’")):
        raise InputError(f"{key} has no closing quote: {value}. After a space, # or ; ends a line.")
    return value[1:-1].strip()


def _value(section: Section, key: str) -> Any:
    try:
        return _SAME_NAME[key](section[key])
    except ValueError:
        wanted = "a whole number" if _SAME_NAME[key] is int else "a number such as 0.001"
        raise InputError(f"{key} must be {wanted}; received {section[key]!r:.60}.") from None


def _is_on(section: Section, key: str) -> bool:
    states = configparser.ConfigParser.BOOLEAN_STATES
    return states[one_of(f"value of {key}", section.get(key, "false"), states)]


def _check_loss(name: str) -> None:
    if not re.fullmatch(r"(sparse)?(categorical)?crossentropy", name.lower().replace("_", "")):
        raise InputError(
            f"loss_function must be SparseCategoricalCrossentropy or categorical_crossentropy; "
            f"received {name!r}. For another loss, use a curriculum in your own model.fit."
        )


def _data(section: Section, notes: list[str]) -> dict[str, str]:
    name, folder = section.get("dataset", ""), section.get("dataset_dir")
    if name.lower() in _NAMED_DATASETS:
        # The original's own files keep a dataset_dir, which leads nowhere here,
        # beside dataset = cifar10.
        if folder and os.path.exists(os.path.expanduser(folder)):
            raise InputError(
                f"It names two sets of data, {name} and {folder}. Empty dataset or dataset_dir."
            )
        if folder:
            notes.append(
                f"dataset is {name}, and there is no {folder}, so dataset_dir is not read."
            )
        return {"data": name.lower()}
    return {"data": folder or name} if folder or name else {}


def _model(section: Section, notes: list[str]) -> dict[str, str]:
    model = zoo_name(section["model"])
    if model in PRETRAINED or (model in ZOO and ZOO[model].has_imagenet_weights):
        return {"model": model}
    notes.append(f"There are no ImageNet weights for {model}.")
    return {"model": model, "weights": "random"}


def _out(section: Section, notes: list[str]) -> dict[str, str]:
    folder = section.get("model_dir")
    if folder and os.name != "nt" and re.fullmatch(r"\w:", PureWindowsPath(folder).drive):
        notes.append(f"model_dir is a Windows path, {folder}, so it is not used.")
        return {}
    return {"out": folder} if folder else {}


def _ordering(section: Section, notes: list[str]) -> dict[str, Any]:
    orders_batches, orders_patches = _is_on(section, "use_clo"), _is_on(section, "use_por")
    if orders_patches:
        notes.append("Patches are ordered in validation and test images too.")
        if orders_batches:
            notes.append("As in the original, use_por turns use_clo off.")
        measure, order = _ranking(section, "use_por", "por_measure")
        return {"patch_size": _block_side(section), "patch_measure": measure, "patch_order": order}
    if orders_batches:
        measure, order = _ranking(section, "use_clo", "syllabus_measure")
        return {"curriculum": f"syllabus:{measure},order={order},method=anchor"}
    return {}


def _ranking(section: Section, switch: str, key: str) -> tuple[str, str]:
    if key not in section:
        raise InputError(f"{switch} is on, but {key} is empty. Name a measure, such as ENTROPY.")
    order = one_of("rank_order", section["rank_order"], ["0", "1", "desc", "asc"])
    return ranking(key, section[key], ascending=order in ("1", "asc"))


def _block_side(section: Section) -> int:
    shape = section["block_shape"]
    square = re.fullmatch(r"[(\[]?\s*(\d{1,4})(\s*[,x×]\s*\1)?\s*[)\]]?", shape)
    if not square:
        raise InputError(f"block_shape must be a square's side, such as 8; received {shape!r}.")
    return whole_number("block_shape", int(square[1]))
