"""Fitting each dense layer again, first to last, so that from its fewer inputs it gives what it gave before."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from edgesdk.converters.pruning.channels import Ids
from edgesdk.converters.pruning.network import Layer, Network
from edgesdk.converters.pruning.sensitivity import Sensitivity, sample_positions
from edgesdk.converters.rewrites.parts import Sliding

_POSITIONS = 24_000
# The pull towards the old weights, if there were as many weights as positions.
_RIDGE = 0.05


@torch.no_grad()
def refit(
    narrow: Network,
    wide: Network,
    kept: Mapping[str, Ids],
    sensitivity: Mapping[str, Sensitivity],
    pixels: Tensor,
    random: torch.Generator,
) -> None:
    """Each layer sees the errors of those before it, so it also makes up for them."""
    originals = wide.walk(pixels, {})

    def fit(layer: Layer, x: Tensor) -> None:
        wanted = next(originals)[2]
        if layer.name in sensitivity and layer.name in kept:
            importance = torch.cat(sensitivity[layer.name].importance)
            fit_layer = _fit_convolution if layer.node.op_type == "Conv" else _fit_enlargement
            fit_layer(layer, x, wanted, torch.as_tensor(kept[layer.name], device=x.device), importance, random)

    for _ in narrow.walk(pixels, {}, fit):
        pass


def _fit_convolution(
    layer: Layer, x: Tensor, wanted: Tensor, kept: Tensor, importance: Tensor, random: torch.Generator
) -> None:
    places, counts = sample_positions(importance, _POSITIONS, random)
    frames, rows, columns = torch.unravel_index(places, importance.shape)
    outputs, inputs, height, width = layer.weight.shape
    window = Sliding.of(layer.node)
    assert window is not None
    down, across = (
        (at * window.strides[axis] - window.pads[axis])[:, None]
        + torch.arange(size, device=x.device) * window.dilations[axis]
        for axis, (at, size) in enumerate(((rows, height), (columns, width)))
    )
    down, across = down[:, :, None], across[:, None, :]
    on_map = (down >= 0) & (down < x.shape[2]) & (across >= 0) & (across < x.shape[3])
    patches = x.permute(0, 2, 3, 1)[frames[:, None, None], down % x.shape[2], across % x.shape[3]]
    patches *= on_map[..., None]
    old = layer.weight.permute(0, 2, 3, 1).flatten(1)
    weight, bias = _ridge(patches.flatten(1), wanted[frames, :, rows, columns][:, kept], counts, old)
    layer.weight.copy_(weight.reshape(outputs, height, width, inputs).permute(0, 3, 1, 2))
    layer.bias.copy_(bias)


def _fit_enlargement(
    layer: Layer, x: Tensor, wanted: Tensor, kept: Tensor, importance: Tensor, random: torch.Generator
) -> None:
    """A transposed convolution is a 1x1 one that writes a block of pixels."""
    block = layer.weight.shape[2]
    importance = functional.avg_pool2d(importance, block)
    places, counts = sample_positions(importance, _POSITIONS, random)
    frames, rows, columns = torch.unravel_index(places, importance.shape)
    blocks = functional.pixel_unshuffle(wanted[:, kept], block)[frames, :, rows, columns]
    weight, bias = _ridge(x[frames, :, rows, columns], blocks, counts, layer.weight.flatten(1).T)
    layer.weight.copy_(weight.T.reshape(layer.weight.shape))
    layer.bias.copy_(bias.reshape(len(kept), -1).mean(1))


def _ridge(inputs: Tensor, wanted: Tensor, counts: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
    """Weighted least squares for the change of the weights. Returns the new weights, and the bias."""
    shares = counts / counts.sum()
    mean, mean_wanted, roots = shares @ inputs, shares @ wanted, shares.sqrt()[:, None]
    inputs = (inputs - mean).mul_(roots)
    errors = (wanted - mean_wanted) * roots - inputs @ old.T
    products = (inputs.T @ inputs).double()
    pull = max(_RIDGE * inputs.shape[1] * float(shares.square().sum()), 1e-5)
    variances = products.diagonal()
    variances += pull * (variances + 1e-3 * variances.mean()) + 1e-12
    weight = old + torch.linalg.solve(products, (inputs.T @ errors).double()).T.float()
    return weight, mean_wanted - weight @ mean
