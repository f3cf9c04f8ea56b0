"""PatchCore: each cell of a picture is scored by its distance to the nearest entry in a bank of good cells."""

from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgesdk.bundle.sign_off import Fingerprint
from edgesdk.errors import OptionError, reported_as
from edgesdk.heads.maps import ANOMALY
from edgesdk.options import Count, Side

FEATURES = 128
"""The length of a cell's description."""
_STRIDES = (8, 16)


class PatchCoreConfig(msgspec.Struct, tag="patchcore", frozen=True):
    architecture: str
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    size: tuple[Side, Side]
    bank_size: Count
    frames: tuple[Fingerprint, ...] = ()
    """Those that it learnt from, and those that set its threshold."""

    def build(self) -> "PatchCore":
        return PatchCore(self)


class PatchCore(nn.Module):
    """It takes normalised pixels. Its map is 0.5 at the threshold, and nears 1 far beyond it."""

    bank: Tensor
    centre: Tensor
    threshold: Tensor

    def __init__(self, config: PatchCoreConfig) -> None:
        import timm

        super().__init__()
        if not timm.is_model(config.architecture):
            raise OptionError(f"The installed timm has no model named {config.architecture!r}. Upgrade it.")
        with reported_as(OptionError, f"The backbone {config.architecture} has no maps at strides 8 and 16"):
            whole: Any = timm.create_model(config.architecture, features_only=True)
            places = [whole.feature_info.reduction().index(stride) for stride in _STRIDES]
        self.backbone = timm.create_model(config.architecture, features_only=True, out_indices=places)
        self.channels: list[int] = [whole.feature_info.channels()[place] for place in places]
        self.projections = nn.ModuleList(nn.Conv2d(count, FEATURES, 1, bias=False) for count in self.channels)
        self.register_buffer("centre", torch.zeros(FEATURES, 1, 1))
        self.register_buffer("bank", torch.zeros(config.bank_size, FEATURES))
        self.register_buffer("threshold", torch.ones(()))
        self.recorded_facts = {
            "family": "patchcore",
            "names": (ANOMALY,),
            "imgsz": max(config.size),
            "fixed_size": config.size,
            "inputs": {"mean": config.mean, "std": config.std},
            "learnt_frames": config.frames,
        }

    def levels(self, pixels: Tensor) -> list[Tensor]:
        """The root keeps a few strong channels from deciding every distance."""
        return [(level.relu() + 1e-4).sqrt() for level in self.backbone(pixels)]

    def describe(self, pixels: Tensor) -> Tensor:
        fine, coarse = (
            smoothed(each(level)) for each, level in zip(self.projections, self.levels(pixels), strict=True)
        )
        return fine + functional.interpolate(coarse, scale_factor=2) - self.centre

    def forward(self, pixels: Tensor) -> Tensor:
        squares = squared_distances(self.describe(pixels), self.bank)
        return squares / (squares + self.threshold)


def squared_distances(cells: Tensor, bank: Tensor) -> Tensor:
    """The search is a 1x1 convolution and a maximum. Smoothing helps, as a defect spans cells and noise does not."""
    nearest = functional.conv2d(cells, bank[..., None, None], -bank.square().sum(1) / 2).amax(1, keepdim=True)
    return smoothed(smoothed((cells * cells).sum(1, keepdim=True) - 2 * nearest))


def smoothed(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, 3, 1, 1)


def pretrained_backbone(name: str) -> Any:
    """`name` is a folder, or a model of timm's on the hub."""
    import timm

    address = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}" if "/" in name else name
    with reported_as(
        OptionError,
        f"Cannot load the backbone {name}. Give the name of a timm model on Hugging Face or, with no network, a "
        "folder with its config.json and model.safetensors. The cause",
    ):
        return timm.create_model(address, pretrained=True, features_only=True)
