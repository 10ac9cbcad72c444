"""The models that are timed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

RESNET_50 = "microsoft/resnet-50"
RESNET_18 = "timm/resnet18.a1_in1k"
VIT = "google/vit-base-patch16-224"
SIGLIP = "google/siglip-base-patch16-224"
DINOV2 = "facebook/dinov2-small"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOL_135 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_360 = "HuggingFaceTB/SmolLM2-360M-Instruct"


@dataclass(frozen=True)
class ImageModel:
    """What a peer needs to know of a model. Each takes 224 x 224 pixels."""

    # Twice the multiply-adds of one photo, by direct convolution.
    gflop: float
    # Before the centre crop. With None, the whole photo is squashed.
    short_side: int | None
    bicubic: bool
    # Where the crop starts, from half of the margin.
    centre: Callable[[float], int] = math.floor
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


CLASSIFIERS = {
    RESNET_50: ImageModel(8.18, 256, bicubic=True),
    RESNET_18: ImageModel(3.63, 235, bicubic=True, centre=round),
    VIT: ImageModel(35.13, None, bicubic=False, mean=(0.5,) * 3, std=(0.5,) * 3),
}
EMBEDDERS = {
    SIGLIP: ImageModel(35.42, None, bicubic=True, mean=(0.5,) * 3, std=(0.5,) * 3),
    DINOV2: ImageModel(12.25, 256, bicubic=True),
}
IMAGE_MODELS = CLASSIFIERS | EMBEDDERS
