"""HorNet's recursive gated convolution, and the gnCSP stage made from it."""

from itertools import pairwise

from torch import Tensor, nn

from edgesdk.errors import OptionError
from edgesdk.zoo.blocks.conv import Activation, Branches, DepthwiseConv, Residual, batch_norm


class GnConv(nn.Module):
    """`p[k+1] = q[k] * g[k](p[k]) / alpha`, over `order` slices `q` of doubling width. `g[0]` is the identity."""

    def __init__(self, c_in: int, c_out: int, order: int = 3, alpha: float = 3.0) -> None:
        super().__init__()
        if c_out % (multiple := 2 ** (order - 1)):
            raise OptionError(f"A gnConv of order {order} needs a multiple of {multiple} channels, not {c_out}.")
        self.alpha = alpha
        self.widths = [c_out >> halvings for halvings in reversed(range(order))]
        gates = sum(self.widths)
        # One projection to 2C channels, with the weights split so that the tensor need not be.
        self.to_p = nn.Conv2d(c_in, self.widths[0], 1)
        self.to_q = nn.Conv2d(c_in, gates, 1)
        self.depthwise = DepthwiseConv(gates, 7, bias=True)
        self.widen = nn.ModuleList([nn.Identity(), *(nn.Conv2d(a, b, 1) for a, b in pairwise(self.widths))])
        self.project = nn.Conv2d(c_out, c_out, 1)

    def forward(self, x: Tensor) -> Tensor:
        p = self.to_p(x)
        gates = self.depthwise(self.to_q(x)) / self.alpha
        for q, widen in zip(gates.split(self.widths, 1), self.widen, strict=True):
            p = q * widen(p)
        projected: Tensor = self.project(p)
        return projected


class GnBlock(nn.Sequential):
    """A residual gnConv and a residual MLP. Batch norm stands in for HorNet's layer norm: it is safe in FP16."""

    def __init__(self, channels: int, expansion: int = 4) -> None:
        hidden = expansion * channels
        super().__init__(
            Residual(batch_norm(channels), GnConv(channels, channels)),
            Residual(batch_norm(channels), nn.Conv2d(channels, hidden, 1), nn.GELU(), nn.Conv2d(hidden, channels, 1)),
        )


class GnCSP(nn.Sequential):
    """A gnConv beside a gnConv with `blocks` residual blocks, joined by a last gnConv."""

    def __init__(self, c_in: int, c_out: int, blocks: int = 2, *, act: Activation = nn.SiLU) -> None:
        def unit(c_from: int, c_to: int) -> nn.Sequential:
            return nn.Sequential(GnConv(c_from, c_to), batch_norm(c_to), act())

        half = c_out // 2
        deep = nn.Sequential(unit(c_in, half), *(GnBlock(half) for _ in range(blocks)))
        super().__init__(Branches(unit(c_in, half), deep), unit(2 * half, c_out))
