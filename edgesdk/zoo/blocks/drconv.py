"""Dynamic region-aware convolution, and the DRes and DR-SPD blocks made from it."""

import torch
from torch import Tensor, nn

from edgesdk.zoo.blocks.aggregation import ELAN
from edgesdk.zoo.blocks.conv import Conv, Residual, SPDConv, batch_norm


def _averaging_matrix(bins: int, length: int, like: Tensor) -> Tensor:
    """Adaptive average pooling along one axis, as a matrix: ONNX has no operator for uneven bins."""
    position = torch.arange(length, device=like.device)
    index = torch.arange(bins, device=like.device)[:, None]
    member = (((position + 1) * bins > index * length) & (position * bins < (index + 1) * length)).to(like.dtype)
    return member / member.sum(1, keepdim=True)


class DRConv(nn.Module):
    """Convolves each pixel with the filter of its region. Regions and filters both come from the input."""

    def __init__(self, c_in: int, c_out: int, kernel: int = 3, regions: int = 4) -> None:
        super().__init__()
        self.c_out, self.kernel, self.regions = c_out, kernel, regions
        self.guide = nn.Conv2d(c_in, regions, kernel, padding=kernel // 2)
        self.generator = nn.Sequential(
            nn.Conv2d(c_in, regions * regions, 1),
            nn.Sigmoid(),
            nn.Conv2d(regions * regions, regions * c_out * c_in, 1, groups=regions),
        )
        # Generated filters then have the scale of an ordinary convolution's.
        bound = (c_in * kernel * kernel) ** -0.5
        for parameter in self.generator[-1].parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        pooled = _averaging_matrix(self.kernel, height, x) @ x @ _averaging_matrix(self.kernel, width, x).T
        generated = self.generator(pooled).reshape(batch, self.regions * self.c_out, channels, -1)
        filters = generated.transpose(2, 3).flatten(2)
        # A matrix product: back ends compile convolutions with run-time weights badly or not at all.
        responses = (filters @ self._patches(x)).reshape(batch, self.regions, self.c_out, -1)
        chosen: Tensor = (responses * self._membership(x).flatten(2)[:, :, None]).sum(1)
        return chosen.reshape(batch, self.c_out, height, width)

    def _patches(self, x: Tensor) -> Tensor:
        """(batch, tap and channel, pixel). From slices, because `unfold` exports as slow gathers."""
        height, width = x.shape[2:]
        padded = nn.functional.pad(x, [self.kernel // 2] * 4).contiguous()
        offsets = range(self.kernel)
        shifts = [padded[..., row : row + height, column : column + width] for row in offsets for column in offsets]
        return torch.cat(shifts, 1).flatten(2)

    def _membership(self, x: Tensor) -> Tensor:
        guide: Tensor = self.guide(x)
        regions = torch.arange(self.regions, device=x.device)[:, None, None]
        hard = (guide.argmax(1, keepdim=True) == regions).to(guide.dtype)
        if not self.training:
            return hard
        soft = guide.softmax(1)
        return hard + (soft - soft.detach())  # the argmax's value, with the softmax's gradient


class DRes(Residual):
    """A 3x3 DRConv and a Conv-BN-SiLU, plus the input."""

    def __init__(self, channels: int) -> None:
        super().__init__(DRConv(channels, channels), batch_norm(channels), nn.SiLU(), Conv(channels, channels))


class DRSPD(nn.Sequential):
    """An ELAN of DRes units with a residual addition, then an SPD-Conv. It halves the resolution."""

    def __init__(self, c_in: int, c_out: int, hidden: int, units: int = 2) -> None:
        aggregation = ELAN(c_out, c_out, hidden, [DRes(hidden) for _ in range(units)], hidden)
        widen = nn.Identity() if c_in == c_out else Conv(c_in, c_out)
        super().__init__(nn.Sequential(widen, Residual(aggregation)), SPDConv(c_out, c_out))
