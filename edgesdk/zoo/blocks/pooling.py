"""Blocks built on max-pooling: the spatial pyramids, and YOLOv7's downsampling."""

import torch
from torch import Tensor, nn

from edgesdk.zoo.blocks.attention import SimAM
from edgesdk.zoo.blocks.conv import Activation, Branches, Conv


class PoolPyramid(nn.Module):
    """The input beside its 5x5, 9x9 and 13x13 maxima. Chained 5x5 pools give the same values for less work."""

    def forward(self, x: Tensor) -> Tensor:
        pooled = [x]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        return torch.cat(pooled, 1)


class SPP(nn.Sequential):
    """YOLOv5's spatial pyramid. Its early SPP and later SPPF are the same function."""

    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__(Conv(c_in, c_in // 2), PoolPyramid(), Conv(4 * (c_in // 2), c_out))


class SPPCSP(nn.Sequential):
    """YOLOv7's spatial pyramid, with a bypass. `deep` adds the convolutions that YOLOv7-tiny leaves out."""

    def __init__(self, c_in: int, c_out: int, *, deep: bool, act: Activation = nn.SiLU) -> None:
        pyramid = nn.Sequential(
            Conv(c_in, c_out, act=act),
            *(Conv(c_out, c_out, kernel, act=act) for kernel in (3, 1) if deep),
            PoolPyramid(),
            Conv(4 * c_out, c_out, act=act),
            *([Conv(c_out, c_out, 3, act=act)] if deep else []),
        )
        super().__init__(Branches(pyramid, Conv(c_in, c_out, act=act)), Conv(2 * c_out, c_out, act=act))


class MP(Branches):
    """YOLOv7's downsampling: a max-pool branch beside a strided one."""

    def __init__(self, c_in: int, c_out: int) -> None:
        half = c_out // 2
        super().__init__(
            nn.Sequential(Conv(c_in, half), Conv(half, half, 3, 2)), nn.Sequential(nn.MaxPool2d(2), Conv(c_in, half))
        )


class MPS(nn.Sequential):
    """MP-S: `MP`, with SimAM on its output."""

    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__(MP(c_in, c_out), SimAM())
