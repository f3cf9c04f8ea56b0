"""What every zoo detector has in common: a backbone, a neck, and an anchor-based head on three levels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from edgesdk.zoo.classifier import CropClassifier

STRIDES = (8, 16, 32)
ANCHORS_PER_LEVEL = 3
# The usual anchors for COCO at 640 pixels. Training replaces them with ones fitted to the data.
COCO_ANCHORS = (((10, 13), (16, 30), (33, 23)), ((30, 61), (62, 45), (59, 119)), ((116, 90), (156, 198), (373, 326)))


@dataclass(frozen=True)
class Scale:
    """Width and depth multipliers. At 1.0 a base network has its published size."""

    width: float = 1.0
    depth: float = 1.0

    def channels(self, *published: int) -> list[int]:
        """Rounded up to multiples of 8, which vector units and the blocks' own halvings need."""
        return [8 * math.ceil(count * self.width / 8) for count in published]

    def repeats(self, published: int) -> int:
        return max(round(published * self.depth), 1)


class Backbone(nn.ModuleDict):
    """Named layers in order. The neck gets the outputs of `stage3`, `stage4` and `stage5`, of widths `channels`."""

    def __init__(self, channels: Sequence[int], **layers: nn.Module) -> None:
        super().__init__(layers)
        self.channels = tuple(channels)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for name, layer in self.items():
            x = layer(x)
            if name in ("stage3", "stage4", "stage5"):
                maps.append(x)
        return maps


class PerLevel(nn.ModuleList):
    """One module for each of the three maps."""

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [module(x) for module, x in zip(self, maps, strict=True)]


class Head(nn.Module):
    """For each anchor of each cell, the logits of a box, of objectness and of each class."""

    anchors: Tensor
    """(level, anchor, width and height), in pixels."""

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.fields = 5 + num_classes
        self.register_buffer("anchors", torch.tensor(COCO_ANCHORS, dtype=torch.float32))
        convolutions = [nn.Conv2d(width, ANCHORS_PER_LEVEL * self.fields, 1) for width in channels]
        for convolution in convolutions:
            assert convolution.bias is not None
            # Start from the priors: objects are rare and classes are equally likely.
            bias = convolution.bias.detach().view(ANCHORS_PER_LEVEL, self.fields)
            bias[:, 4] = -5.0
            bias[:, 5:] = -math.log(max(num_classes - 1, 0.01))
        self.convolutions = PerLevel(convolutions)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """A tensor (batch, anchor, row, column, field) for each level."""
        return [
            raw.reshape(raw.shape[0], ANCHORS_PER_LEVEL, self.fields, *raw.shape[2:]).permute(0, 1, 3, 4, 2)
            for raw in self.convolutions(maps)
        ]

    def decode(self, levels: Sequence[Tensor]) -> Tensor:
        """(batch, candidate, field): centre and size in pixels, objectness, class probabilities."""
        decoded = []
        for logits, anchors, stride in zip(levels, self.anchors, STRIDES, strict=True):
            rows, columns = (torch.arange(count, device=logits.device) for count in logits.shape[2:4])
            across, down = logits.new_tensor([1, 0]), logits.new_tensor([0, 1])
            cells = columns[:, None] * across + rows[:, None, None] * down
            box, scores = logits.sigmoid().split([4, self.fields - 4], -1)
            boxes = decode_boxes(box, cells, anchors[:, None, None], stride)
            decoded.append(torch.cat([boxes, scores], -1).flatten(1, 3))
        return torch.cat(decoded, 1)


def decode_boxes(sigmoids: Tensor, cells: Tensor, anchors: Tensor, stride: int) -> Tensor:
    """Centre and size in pixels. A cell reaches half a cell past its edges, and up to four times its anchor's size."""
    offset, size = (2 * sigmoids).split(2, -1)
    return torch.cat([(offset - 0.5 + cells) * stride, size.square() * anchors], -1)


def numbered_names(count: int) -> list[str]:
    """Class names for a network that has not been given any."""
    return [f"class{index}" for index in range(count)]


class Yolo(nn.Module):
    """Takes float RGB (batch, 3, height, width) in 0..1, with sides that are multiples of 32.

    In eval mode it returns `Head.decode`'s candidates, and in training mode the head's logits.
    """

    stride = STRIDES

    def __init__(self, backbone: Backbone, neck: nn.Module, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = neck
        self.head = Head(channels, num_classes)
        self.names = numbered_names(num_classes)
        self.imgsz: int | None = None
        self.detection_rules: dict[str, Any] = {}
        self.second_stage: CropClassifier | None = None

    def forward(self, images: Tensor) -> Tensor | list[Tensor]:
        levels: list[Tensor] = self.head(self.neck(self.backbone(images)))
        return levels if self.training else self.head.decode(levels)
