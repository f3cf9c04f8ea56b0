"""The blocks of published defect detectors, written the ways that researchers write them: for training, not export."""

import math

import torch
from torch import nn
from torch.nn import functional


def conv(c_in, c_out, kernel=1, stride=1, act=nn.SiLU, groups=1):
    layers = nn.Conv2d(c_in, c_out, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(c_out)
    return nn.Sequential(*layers, act())


class Lambda(nn.Module):
    """`function(x, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def slices_by_column(x):
    return torch.cat([x[..., ::2, ::2], x[..., 1::2, ::2], x[..., ::2, 1::2], x[..., 1::2, 1::2]], 1)


def slices_by_row(x):
    return torch.cat([x[:, :, row::2][:, :, :, column::2] for row in (0, 1) for column in (0, 1)], 1)


def unshuffle(x):
    return functional.pixel_unshuffle(x, 2)


def view_and_permute(x):
    b, c, h, w = x.size()
    return x.view(b, c, h // 2, 2, w // 2, 2).permute(0, 3, 5, 1, 2, 4).contiguous().view(b, 4 * c, h // 2, w // 2)


def spd(c, c_out=None, kernel=1, order=slices_by_column):
    return nn.Sequential(Lambda(order), conv(4 * c, c_out or c, kernel))


class C3(nn.Module):
    def __init__(self, c_in, c_out):
        super().__init__()
        half = c_out // 2
        self.left, self.right, self.join = conv(c_in, half), conv(c_in, half), conv(2 * half, c_out)
        self.body = nn.Sequential(conv(half, half), conv(half, half, 3))

    def forward(self, x):
        left = self.left(x)
        return self.join(torch.cat([left + self.body(left), self.right(x)], 1))


def spd_into_concat(c):
    def forward(x, side, block):
        return block(torch.cat([slices_by_column(x), side(functional.max_pool2d(x, 2))], 1))

    return Lambda(forward, conv(c, c), C3(5 * c, c))


class C2f(nn.Module):
    def __init__(self, c, cut=lambda y: y.chunk(2, 1)):
        super().__init__()
        self.cut, self.first, self.join = cut, conv(c, c), conv(3 * c // 2, c)
        self.body = nn.Sequential(conv(c // 2, c // 2, 3), conv(c // 2, c // 2, 3))

    def forward(self, x):
        kept, passed = self.cut(self.first(x))
        return self.join(torch.cat([kept, passed, passed + self.body(passed)], 1))


def spp(c, kernels=(5, 9, 13)):
    def forward(x, narrow, join):
        x = narrow(x)
        return join(torch.cat([x, *(functional.max_pool2d(x, k, 1, k // 2) for k in kernels)], 1))

    return Lambda(forward, conv(c, c // 2), conv(c // 2 * (len(kernels) + 1), c))


def top_down(c, mode="nearest"):
    def forward(x, down, join):
        coarse = down(functional.max_pool2d(x, 2))
        return join(torch.cat([functional.interpolate(coarse, scale_factor=2.0, mode=mode), x], 1))

    return Lambda(forward, conv(c, 2 * c), conv(3 * c, c))


class ChannelNorm(nn.Module):
    def __init__(self, c, spelling="pow"):
        super().__init__()
        self.weight, self.bias, self.spelling = nn.Parameter(torch.ones(c)), nn.Parameter(torch.zeros(c)), spelling

    def forward(self, x):
        mean = x.mean(1, keepdim=True)
        if self.spelling == "pow":
            x = (x - mean) / torch.sqrt((x - mean).pow(2).mean(1, keepdim=True) + 1e-6)
        else:
            centred = x - mean
            x = centred * torch.rsqrt((centred * centred).mean(1, keepdim=True) + 1e-6)
        return self.weight[:, None, None] * x + self.bias[:, None, None]


class GlobalFilter(nn.Module):
    """Half of the channels are filtered in the frequency domain, by weights that are resized to fit."""

    def __init__(self, c):
        super().__init__()
        self.local = nn.Conv2d(c - c // 2, c - c // 2, 3, padding=1, groups=c - c // 2)
        self.spectrum = nn.Parameter(torch.randn(c // 2, 6, 4, 2))

    def forward(self, x):
        near, far = x.chunk(2, 1)
        height, width = far.shape[2:]
        far = torch.fft.rfft2(far.float(), dim=(2, 3), norm="ortho")
        weights = functional.interpolate(
            self.spectrum.permute(3, 0, 1, 2), size=far.shape[2:], mode="bilinear", align_corners=True
        )
        far = far * torch.view_as_complex(weights.permute(1, 2, 3, 0).contiguous())
        return torch.cat([self.local(near), torch.fft.irfft2(far, s=(height, width), dim=(2, 3), norm="ortho")], 1)


class GnConv(nn.Module):
    def __init__(self, c, order=3, mixer=None):
        super().__init__()
        self.widths = [c // 2**level for level in range(order)][::-1]
        gates = sum(self.widths)
        self.enter, self.leave = nn.Conv2d(c, 2 * c, 1), nn.Conv2d(c, c, 1)
        self.mixer = mixer(gates) if mixer else nn.Conv2d(gates, gates, 7, padding=3, groups=gates)
        self.widen = nn.ModuleList(nn.Conv2d(width, 2 * width, 1) for width in self.widths[:-1])

    def forward(self, x):
        p, q = torch.split(self.enter(x), (self.widths[0], sum(self.widths)), dim=1)
        gates = torch.split(self.mixer(q) * (1 / 3), self.widths, dim=1)
        p = p * gates[0]
        for widen, gate in zip(self.widen, gates[1:], strict=True):
            p = widen(p) * gate
        return self.leave(p)


class HorBlock(nn.Module):
    def __init__(self, c, order=3, mixer=None, norm="pow"):
        super().__init__()
        self.norm, self.gnconv = ChannelNorm(c, norm), GnConv(c, order, mixer)
        self.mlp = nn.Sequential(nn.LayerNorm(c, 1e-6), nn.Linear(c, 4 * c), nn.GELU(), nn.Linear(4 * c, c))
        self.gains = nn.Parameter(torch.full((2, c), 0.5))

    def forward(self, x):
        x = x + self.gains[0].view(-1, 1, 1) * self.gnconv(self.norm(x))
        return x + (self.gains[1] * self.mlp(x.permute(0, 2, 3, 1))).permute(0, 3, 1, 2)


class LiteAttention(nn.Module):
    """`tokens_last` is the layout of LiteMLA today; the other is that of LiteMSA and early LiteMLA."""

    def __init__(self, c, tokens_last, width=8):
        super().__init__()
        self.width, self.tokens_last = width, tokens_last
        self.qkv = nn.Conv2d(c, 3 * c, 1, bias=False)
        self.coarse = nn.Sequential(
            nn.Conv2d(3 * c, 3 * c, 5, padding=2, groups=3 * c, bias=False),
            nn.Conv2d(3 * c, 3 * c, 1, groups=3 * c // width, bias=False),
        )
        self.project = conv(2 * c, c, act=nn.Identity)

    def forward(self, x):
        b, _, h, w = x.size()
        d, qkv = self.width, self.qkv(x)
        heads = torch.reshape(torch.cat([qkv, self.coarse(qkv)], dim=1), (b, -1, 3 * d, h * w))
        if self.tokens_last:
            q, k, v = heads[:, :, :d].relu(), heads[:, :, d : 2 * d].relu(), heads[:, :, 2 * d :]
            out = functional.pad(v, (0, 0, 0, 1), value=1) @ k.transpose(-1, -2) @ q
            out = out[:, :, :-1] / (out[:, :, -1:] + 1e-15)
        else:
            heads = heads.transpose(-1, -2)
            q, k, v = heads[..., :d].relu(), heads[..., d : 2 * d].relu(), heads[..., 2 * d :]
            out = q @ (k.transpose(-1, -2) @ functional.pad(v, (0, 1), value=1))
            out = (out[..., :-1] / (out[..., -1:] + 1e-15)).transpose(-1, -2)
        return x + self.project(torch.reshape(out, (b, -1, h, w)))


def simam_by_sum(x):
    count = x.size(2) * x.size(3) - 1
    squares = (x - x.mean(dim=[2, 3], keepdim=True)).pow(2)
    return x * torch.sigmoid(squares / (4 * (squares.sum(dim=[2, 3], keepdim=True) / count + 1e-4)) + 0.5)


def simam_by_variance(x):
    centred = x - x.mean((2, 3), keepdim=True)
    return x * torch.sigmoid(centred * centred / (4 * (x.var((2, 3), keepdim=True) + 1e-4)) + 0.5)


class CBAM(nn.Module):
    """Adaptive pools, a convolutional MLP, [mean, max]."""

    def __init__(self, c, with_max=True):
        super().__init__()
        self.pools = nn.ModuleList([nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(1)][: 1 + with_max])
        self.mlp = nn.Sequential(nn.Conv2d(c, c // 4, 1), nn.ReLU(), nn.Conv2d(c // 4, c, 1))
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x):
        x = torch.sigmoid(sum(self.mlp(pool(x)) for pool in self.pools)) * x
        summary = torch.cat([torch.mean(x, dim=1, keepdim=True), torch.max(x, dim=1, keepdim=True)[0]], dim=1)
        return torch.sigmoid(self.spatial(summary)) * x


class LinearCBAM(nn.Module):
    """Pools as large as the map, a linear MLP, [max, mean], and gates that are expanded."""

    def __init__(self, c):
        super().__init__()
        self.mlp = nn.Sequential(nn.Flatten(), nn.Linear(c, c // 4), nn.ReLU(), nn.Linear(c // 4, c))
        self.spatial = conv(2, 1, 7, act=nn.Sigmoid)

    def forward(self, x):
        size = (x.size(2), x.size(3))
        logits = self.mlp(functional.avg_pool2d(x, size, size)) + self.mlp(functional.max_pool2d(x, size, size))
        x = x * torch.sigmoid(logits).unsqueeze(2).unsqueeze(3).expand_as(x)
        return x * self.spatial(torch.cat([x.max(1)[0].unsqueeze(1), x.mean(1).unsqueeze(1)], 1))


def eca(_):
    def forward(x, across):
        y = functional.adaptive_avg_pool2d(x, 1)
        return x * across(y.squeeze(-1).transpose(-1, -2)).transpose(-1, -2).unsqueeze(-1).sigmoid().expand_as(x)

    return Lambda(forward, nn.Conv1d(1, 1, 3, padding=1, bias=False))


def eca_by_unfold(c):
    def forward(x, across):
        y = functional.unfold(functional.adaptive_avg_pool2d(x, 1).transpose(-1, -3), (1, 3), padding=(0, 1))
        return x * across(y.transpose(-1, -2)).unsqueeze(-1).sigmoid().expand_as(x)

    return Lambda(forward, nn.Conv1d(c, c, 3, groups=c, bias=False))


class GAM(nn.Module):
    def __init__(self, c, shuffled):
        """The shuffled form is grouped, and has no sigmoid on its channel gate."""
        super().__init__()
        self.shuffled, groups = shuffled, 4 if shuffled else 1
        self.mlp = nn.Sequential(nn.Linear(c, c // 4), nn.ReLU(inplace=True), nn.Linear(c // 4, c))
        self.spatial = nn.Sequential(conv(c, c // 4, 7, 1, nn.ReLU, groups), conv(c // 4, c, 7, 1, nn.Sigmoid, groups))

    def forward(self, x):
        b, c, h, w = x.shape
        gate = self.mlp(x.permute(0, 2, 3, 1).view(b, -1, c)).view(b, h, w, c).permute(0, 3, 1, 2)
        x = x * (gate if self.shuffled else gate.sigmoid())
        gate = self.spatial(x)
        return x * (gate.reshape(b, 4, c // 4, h, w).transpose(1, 2).reshape(b, c, h, w) if self.shuffled else gate)


class CoordinateAttention(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.rows, self.columns = nn.AdaptiveAvgPool2d((None, 1)), nn.AdaptiveAvgPool2d((1, None))
        self.squeeze = conv(c, 8, act=nn.Hardswish)
        self.row_gate, self.column_gate = nn.Conv2d(8, c, 1), nn.Conv2d(8, c, 1)

    def forward(self, x):
        both = self.squeeze(torch.cat([self.rows(x), self.columns(x).permute(0, 1, 3, 2)], dim=2))
        rows, columns = torch.split(both, [x.size(2), x.size(3)], dim=2)
        return x * self.column_gate(columns.permute(0, 1, 3, 2)).sigmoid() * self.row_gate(rows).sigmoid()


class PickRegion(torch.autograd.Function):
    @staticmethod
    def forward(ctx, responses, guide):
        mask = torch.zeros_like(guide).scatter_(1, guide.argmax(dim=1, keepdim=True), 1).unsqueeze(2)
        ctx.save_for_backward(responses, guide, mask)
        return torch.sum(responses * mask, dim=1)


class Correlate(torch.autograd.Function):
    @staticmethod
    def symbolic(graph, x, filters, groups):
        return graph.op("Correlate", x, filters, groups_i=groups)

    @staticmethod
    def forward(ctx, x, filters, groups):
        return functional.conv2d(x, filters, padding=filters.size(2) // 2, groups=groups)


class DRConv(nn.Module):
    def __init__(self, c, made_up_operator=False, regions=4, kernel=3):
        super().__init__()
        self.regions, self.made_up_operator = regions, made_up_operator
        self.guide = nn.Conv2d(c, regions, kernel, padding=kernel // 2)
        self.generator = nn.Sequential(
            nn.AdaptiveAvgPool2d((kernel, kernel)),
            nn.Conv2d(c, regions**2, 1),
            nn.Sigmoid(),
            nn.Conv2d(regions**2, regions * c * c, 1, groups=regions),
        )

    def forward(self, x):
        b, c, h, w = x.shape
        filters = self.generator(x)
        filters = filters.view(-1, c, filters.size(2), filters.size(3)) / math.sqrt(9 * self.guide.in_channels)
        if self.made_up_operator:
            responses = Correlate.apply(x, filters, 1)
        else:
            responses = functional.conv2d(x.view(1, -1, h, w), filters, padding=1, groups=b)
        return PickRegion.apply(responses.view(b, self.regions, -1, h, w), self.guide(x))


class Fusion(nn.Module):
    def __init__(self, c, concat=False, relu=False):
        super().__init__()
        self.concat, self.relu = concat, relu
        self.weights = nn.Parameter(torch.tensor([0.9, 1.4, 0.6]))
        self.branches = nn.ModuleList([nn.Identity(), nn.MaxPool2d(3, 1, 1), conv(c, c)])
        self.join = conv(3 * c if concat else c, c)

    def forward(self, x):
        weights = self.weights.relu() if self.relu else self.weights
        terms = [weights[index] * branch(x) for index, branch in enumerate(self.branches)]
        return self.join((torch.cat(terms, 1) if self.concat else sum(terms)) / (weights.sum() + 1e-4))


def repconv(c):
    def forward(x, dense, point, identity):
        return functional.silu(dense(x) + point(x) + identity(x))

    return Lambda(forward, conv(c, c, 3, act=nn.Identity), conv(c, c, act=nn.Identity), nn.BatchNorm2d(c))


class Implicit(nn.Module):
    """YOLOv7's learned shift before a head's convolution, and learned gain after it."""

    def __init__(self, c_in, c_out):
        super().__init__()
        self.conv = nn.Conv2d(c_in, c_out, 1)
        self.shift = nn.Parameter(0.2 * torch.randn(1, c_in, 1, 1))
        self.gain = nn.Parameter(1 + 0.2 * torch.randn(1, c_out, 1, 1))

    def forward(self, x):
        return self.gain * self.conv(self.shift + x)


SPELLINGS = {
    "spd by column": spd,
    "spd by row": lambda c: spd(c, order=slices_by_row),
    "spd by pixel_unshuffle": lambda c: spd(c, order=unshuffle),
    "spd by view and permute": lambda c: spd(c, order=view_and_permute),
    "focus": lambda c: spd(c, kernel=3),
    "spd into a C3": lambda c: nn.Sequential(Lambda(slices_by_column), C3(4 * c, c)),
    "spd into a concat": spd_into_concat,
    "gnconv of order 2": lambda c: GnConv(c, 2),
    "horblock of order 5": lambda c: HorBlock(c, 5),
    "horblock with rsqrt": lambda c: HorBlock(c, norm="rsqrt"),
    "horblock with an FFT": lambda c: HorBlock(c, mixer=GlobalFilter),
    "attention, tokens last": lambda c: LiteAttention(c, tokens_last=True),
    "attention, tokens first": lambda c: LiteAttention(c, tokens_last=False),
    "simam by sum": lambda _: Lambda(simam_by_sum),
    "simam by variance": lambda _: Lambda(simam_by_variance),
    "cbam": CBAM,
    "cbam without max": lambda c: CBAM(c, with_max=False),
    "cbam with linear layers": LinearCBAM,
    "eca": eca,
    "eca by unfold": eca_by_unfold,
    "gam": lambda c: GAM(c, shuffled=False),
    "gam with a shuffle": lambda c: GAM(c, shuffled=True),
    "coordinate attention": CoordinateAttention,
    "drconv grouped by batch": DRConv,
    "drconv with a made-up operator": lambda c: DRConv(c, made_up_operator=True),
    "fusion by sum": lambda c: Fusion(c, relu=True),
    "fusion by concat": lambda c: Fusion(c, concat=True),
    "repconv": repconv,
    "implicit layers": lambda c: Implicit(c, c),
    "c2f by chunk": C2f,
    "c2f by split": lambda c: C2f(c, lambda y: y.split(c // 2, 1)),
    "spp": spp,
    "top-down": top_down,
}
"""Each takes a number of channels, and keeps it."""
