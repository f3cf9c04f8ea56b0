"""anomalib's PatchCore and PaDiM, built from a checkpoint's weights alone. Each gives its raw map and its raw score."""

from collections.abc import Mapping
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgesdk.converters.graph.resampling import resize_weights

_BACKBONE = "model.feature_extractor.feature_extractor."


def own_network(options: Mapping[str, Any], weights: Mapping[str, Tensor]) -> nn.Module | None:
    """None for another model, and for a backbone that is no convolutional network of timm's."""
    if not isinstance(backbone := options.get("backbone"), str) or "vit" in backbone.lower():
        return None
    if {"coreset_sampling_ratio", "num_neighbors", "layers"} <= options.keys() and len(_own(weights)) == 2:
        return PatchCore(options, weights)
    return Padim(options, weights) if "model.gaussian.inv_covariance" in weights and "model.idx" in weights else None


def _own(weights: Mapping[str, Tensor]) -> list[str]:
    return [name for name in weights if name.startswith("model.") and not name.startswith(_BACKBONE)]


class _OnBackbone(nn.Module):
    def __init__(self, options: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        name, layers = options["backbone"], options["layers"]
        whole: Any = timm.create_model(name, features_only=True)
        known = whole.feature_info.module_name()
        places = [layer if isinstance(layer, int) else known.index(layer) for layer in layers]
        self.backbone = timm.create_model(name, features_only=True, exportable=True, out_indices=places)
        self.backbone.load_state_dict(
            {key.removeprefix(_BACKBONE): value for key, value in weights.items() if key.startswith(_BACKBONE)}
        )
        self.kernel = weights["model.anomaly_map_generator.blur.kernel"].float()

    def blurred(self, distances: Tensor, picture: Tensor, mode: str) -> Tensor:
        enlarged = functional.interpolate(distances, [int(side) for side in picture.shape[2:]], mode=mode)
        return functional.conv2d(functional.pad(enlarged, [len(self.kernel[0, 0]) // 2] * 4, "reflect"), self.kernel)


class PatchCore(_OnBackbone):
    def __init__(self, options: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        super().__init__(options, weights)
        self.bank = weights["model.memory_bank"].float()
        self.filters, self.squares = self.bank[..., None, None].clone(), self.bank.square().sum(1)
        self.neighbours = min(options["num_neighbors"], len(self.bank))

    def forward(self, picture: Tensor) -> tuple[Tensor, Tensor]:
        first, *others = (functional.avg_pool2d(level, 3, 1, 1) for level in self.backbone(picture))
        features = torch.cat([first, *(_resized_like(level, first) for level in others)], 1)
        nearest = functional.conv2d(features, self.filters, -self.squares / 2).amax(1, keepdim=True)
        distances = ((features * features).sum(1, keepdim=True) - 2 * nearest).relu().sqrt()
        score = distances.amax((2, 3))
        if self.neighbours > 1:
            # The worst cell counts for less where the neighbours of its match are as far from it as the match is.
            worst = features.flatten(2)[0].T.index_select(0, distances.flatten(1).argmax(1))
            to_bank = self._squared_distances(worst)
            match = self.bank.index_select(0, to_bank.argmin(1))
            around = self._squared_distances(match).topk(self.neighbours, largest=False).indices[0]
            score = score * (1 - to_bank.index_select(1, around).relu().sqrt().softmax(1)[:, :1])
        return self.blurred(distances, picture, "nearest"), score

    def _squared_distances(self, row: Tensor) -> Tensor:
        """As a row, since TensorRT ranks nothing that has only one axis."""
        return self.squares - 2 * (self.bank @ row.T).reshape(1, -1) + (row * row).sum(1)


def _resized_like(level: Tensor, other: Tensor) -> Tensor:
    """Bilinear, in operators that the native back end has."""
    for axis in (3, 2):
        weights = torch.tensor(resize_weights(int(level.shape[3]), int(other.shape[axis])))
        level = (level @ weights).transpose(2, 3)
    return level


class Padim(_OnBackbone):
    def __init__(self, options: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        super().__init__(options, weights)
        self.channels, self.mean = weights["model.idx"], weights["model.gaussian.mean"].float()
        self.precision = weights["model.gaussian.inv_covariance"].float()

    def forward(self, picture: Tensor) -> tuple[Tensor, Tensor]:
        first, *others = self.backbone(picture)
        size = [int(side) for side in first.shape[2:]]
        features = torch.cat([first, *(functional.interpolate(level, size) for level in others)], 1)
        offsets = (features.index_select(1, self.channels).flatten(2) - self.mean).permute(2, 0, 1)
        squares = (offsets @ self.precision * offsets).sum(2).reshape(1, 1, *size)
        heat = self.blurred(squares.relu().sqrt(), picture, "bilinear")
        return heat, heat.amax((2, 3))
