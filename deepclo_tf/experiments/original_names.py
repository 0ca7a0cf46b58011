"""What the original Deep-CLO code calls its models and measures."""

from deepclo_tf.errors import InputError, one_of
from deepclo_tf.models.zoo import ZOO

_MODELS = {f"b{index}": f"efficientnet_b{index}" for index in range(8)} | {
    "l2": "efficientnet_v2l",
    "inception": "inception_v3",
    "mobilenet": "mobilenet_v1",
    "densenet": "densenet121",
    "nasnet": "nasnet_large",
    "nasnetmobile": "nasnet_mobile",
}
_TRANSFORMERS = ("b16", "b32", "l16", "l32")

# Listed again here because the registry loads TensorFlow. A test keeps the two in step.
_SAME_NAME = ("entropy", "je", "mi", "ce", "iv", "kl", "ssim", "psnr", "l1", "l2", "max_norm")
_MEASURES = {name: name for name in (*_SAME_NAME, "cross_entropy", "nmi")} | {
    "max": "max_norm",
    "mi_normalized": "nmi",
    "re": "entropy",
    "coi": "entropy",
    "ii": "entropy",
}
_ALWAYS_ZERO = ("ei", "bi", "eli", "multi_i")


def model(name: str) -> str:
    """Return the zoo's name for a model. A user's own model passes through.

    >>> model("B3"), model("resnet50"), model("nets:Tiny")
    ('efficientnet_b3', 'resnet50', 'nets:Tiny')
    """
    if ":" in name or name.lower().endswith(".keras"):
        return name
    if name.lower() in _TRANSFORMERS or name.lower().startswith("vit"):
        raise InputError(
            f"{name} is a Vision Transformer, which the zoo lacks. Build it in a function of your "
            "own, leave model empty in the file, and pass --model module:function."
        )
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
