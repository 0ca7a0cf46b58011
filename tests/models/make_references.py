"""Write what timm and transformers compute, so that the tests need no PyTorch.

    pip install timm transformers        # in an environment of their own
    python tests/models/make_references.py

`references.npz` gets the features that each checkpoint gives for a seeded image of noise, under
keys such as `timm/resnet18.a1_in1k 65x96`.
"""

from pathlib import Path

import numpy as np

# Odd sides show uneven padding, and oblong grids show swapped axes in the position embeddings.
TIMM = {
    "timm/resnet18.a1_in1k": [(65, 96)],
    "timm/resnet50.a1_in1k": [(65, 96)],
    "timm/mobilenetv3_small_100.lamb_in1k": [(65, 96)],
    "timm/mobilenetv3_large_100.ra_in1k": [(65, 96)],
    "timm/efficientnet_b0.ra_in1k": [(65, 96)],
}
TRANSFORMERS = {
    "microsoft/resnet-50": [(65, 96)],
    "facebook/dinov2-small": [(98, 98), (70, 112)],
    "google/vit-base-patch16-224": [(64, 96)],
}


def image(height, width):
    """Return a batch of one image of coarse noise. RandomState's stream is frozen for good."""
    noise = np.random.RandomState(0).randint(0, 256, (1, 56, 56, 3))
    return noise.repeat(4, axis=1).repeat(4, axis=2)[:, :height, :width].astype("uint8")


def from_timm(repository, pixels):
    import timm
    import torch

    model = timm.create_model(f"hf-hub:{repository}", pretrained=True, num_classes=0).eval()
    normalised = (pixels / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    return model(torch.tensor(normalised).float().permute(0, 3, 1, 2))


def from_transformers(repository, pixels):
    import transformers

    prepare = transformers.AutoImageProcessor.from_pretrained(repository)
    inputs = prepare(list(pixels), do_resize=False, do_center_crop=False, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(repository).eval()
    if model.config.model_type == "resnet":
        return model(**inputs).pooler_output
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    return model(**inputs, **options).last_hidden_state[:, 0]


if __name__ == "__main__":
    references = {
        f"{repository} {height}x{width}": run(repository, image(height, width)).detach().ravel()
        for run, table in ((from_timm, TIMM), (from_transformers, TRANSFORMERS))
        for repository, sizes in table.items()
        for height, width in sizes
    }
    np.savez_compressed(Path(__file__).with_name("references.npz"), **references)
