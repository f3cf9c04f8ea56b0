"""Convolution units, and the small wrappers that every other block is made from."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]


def batch_norm(channels: int) -> nn.BatchNorm2d:
    """Batch normalisation with the YOLO families' settings, which suit small batches."""
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=0.03)


class DepthwiseConv(nn.Conv2d):
    """Stays in FP32 under CPU autocast, where BF16's backward pass is up to ten times slower."""

    def __init__(self, channels: int, kernel: int, stride: int = 1, *, bias: bool = False) -> None:
        super().__init__(channels, channels, kernel, stride, kernel // 2, groups=channels, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and torch.is_autocast_enabled("cpu")):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


class Conv(nn.Sequential):
    """Convolution, batch normalisation, activation. The output is the input's size over `stride`."""

    def __init__(self, c_in: int, c_out: int, kernel: int = 1, stride: int = 1, *, act: Activation = nn.SiLU) -> None:
        convolution = nn.Conv2d(c_in, c_out, kernel, stride, (kernel - 1) // 2, bias=False)
        super().__init__(convolution, batch_norm(c_out), act())


class Residual(nn.Module):
    """`x + layers(x)`."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(x, self.body(x))


class Branches(nn.ModuleList):
    """Runs each branch on the same input and concatenates the results."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class SpaceToDepth(nn.Module):
    """Moves each 2x2 patch into channels, in (row, column) order (0,0), (1,0), (0,1), (1,1)."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training:  # the same values in one copy: each slice's gradient would be as large as the map
            patches: Tensor = x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 4, 5, 3, 1)
            return patches.flatten(3).permute(0, 3, 1, 2)
        return torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1)


class SPDConv(nn.Sequential):
    """Halves the resolution without dropping a pixel. With `kernel=3` it is early YOLOv5's Focus."""

    def __init__(self, c_in: int, c_out: int, kernel: int = 1, *, act: Activation = nn.SiLU) -> None:
        super().__init__(SpaceToDepth(), Conv(4 * c_in, c_out, kernel, act=act))


class RepConv(nn.Module):
    """A 3x3, a 1x1 and, where the widths agree, an identity branch. Together they equal one 3x3 convolution."""

    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__()
        self.dense = Conv(c_in, c_out, 3, act=nn.Identity)
        self.pointwise = Conv(c_in, c_out, 1, act=nn.Identity)
        self.identity = batch_norm(c_in) if c_in == c_out else None

    def forward(self, x: Tensor) -> Tensor:
        total = self.dense(x) + self.pointwise(x)
        return nn.functional.silu(total if self.identity is None else total + self.identity(x))
