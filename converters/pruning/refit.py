"""Fitting each dense layer again, first to last, so that from its fewer inputs it gives what it gave before."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from edgesdk.converters.pruning.channels import Ids
from edgesdk.converters.pruning.network import Layer, Network
from edgesdk.converters.pruning.sensitivity import Sensitivity, sample_positions
from edgesdk.converters.rewrites.parts import Sliding

_POSITIONS = 24_000
# The pull towards the old weights, if there were as many weights as positions.
_RIDGE = 0.03
_STEPS_THROUGH_ACTIVATION = 10


class _Examples(NamedTuple):
    """Of one layer as a matrix, with a row for each position."""

    inputs: Tensor
    wanted: Tensor
    counts: Tensor


@torch.no_grad()
def refit(
    narrow: Network,
    wide: Network,
    kept: Mapping[str, Ids],
    sensitivity: Mapping[str, Sensitivity],
    pixels: Tensor,
    random: torch.Generator,
    share: float,
) -> None:
    """Each layer sees the errors of those before it, so it also makes up for them.

    The weights move by `share` of the way to their fit, so that several rounds average over their pictures.
    """
    originals = wide.walk(pixels, {})

    def fit(layer: Layer, x: Tensor) -> None:
        wanted = next(originals)[2]
        if layer.name not in sensitivity or layer.name not in kept:
            return
        importance, is_plain = torch.cat(sensitivity[layer.name].importance), layer.node.op_type == "Conv"
        outputs = torch.as_tensor(kept[layer.name], device=x.device)
        examples = (_of_convolution if is_plain else _of_enlargement)(layer, x, wanted, outputs, importance, random)
        rows = layer.weight.permute(0, 2, 3, 1) if is_plain else layer.weight.permute(1, 2, 3, 0)
        weight, bias = _fitted(examples, rows.reshape(-1, examples.inputs.shape[1]), narrow.activation(layer))
        rows.lerp_(weight.reshape(rows.shape), share)
        layer.bias.lerp_(bias.reshape(len(outputs), -1).mean(1), share)

    for _ in narrow.walk(pixels, {}, fit):
        pass


def _of_convolution(
    layer: Layer, x: Tensor, wanted: Tensor, kept: Tensor, importance: Tensor, random: torch.Generator
) -> _Examples:
    places, counts = sample_positions(importance, _POSITIONS, random)
    frames, rows, columns = torch.unravel_index(places, importance.shape)
    height, width = layer.weight.shape[2:]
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
    return _Examples(patches.flatten(1), wanted[frames, :, rows, columns][:, kept], counts)


def _of_enlargement(
    layer: Layer, x: Tensor, wanted: Tensor, kept: Tensor, importance: Tensor, random: torch.Generator
) -> _Examples:
    """A transposed convolution is a 1x1 one that writes a block of pixels."""
    block = layer.weight.shape[2]
    importance = functional.avg_pool2d(importance, block)
    places, counts = sample_positions(importance, _POSITIONS, random)
    frames, rows, columns = torch.unravel_index(places, importance.shape)
    blocks = functional.pixel_unshuffle(wanted[:, kept], block)[frames, :, rows, columns]
    return _Examples(x[frames, :, rows, columns], blocks, counts)


def _fitted(examples: _Examples, old: Tensor, activation: Callable[[Tensor], Tensor] | None) -> tuple[Tensor, Tensor]:
    """The new weights and the bias, by weighted least squares with a pull towards the old weights."""
    inputs, wanted, counts = examples
    shares = counts / counts.sum()
    mean, bias, roots = shares @ inputs, shares @ wanted, shares.sqrt()[:, None]
    inputs = inputs.sub_(mean).mul_(roots)
    products = (inputs.T @ inputs).double()
    strength, variances = max(_RIDGE * inputs.shape[1] * float(shares.square().sum()), 1e-5), products.diagonal()
    pull = strength * (variances + 1e-3 * variances.mean()) + 1e-12
    factors = torch.linalg.lu_factor(products + pull.diag())

    def step(weight: Tensor, errors: Tensor) -> Tensor:
        slope = (errors * roots).T @ inputs - pull * (weight - old)
        change: Tensor = torch.linalg.lu_solve(*factors, slope.T)
        return weight + change.T.float()

    weight = step(old, wanted - bias - inputs @ old.T / roots)
    if activation:
        # An error matters less where the activation is flat. These are steps of Nesterov's method from the linear fit.
        goal, earlier = activation(wanted), (weight, bias)
        for count in range(_STEPS_THROUGH_ACTIVATION):
            back = -count / (count + 3)
            ahead, ahead_bias = weight.lerp(earlier[0], back), bias.lerp(earlier[1], back)
            results, backwards = torch.func.vjp(activation, inputs @ ahead.T / roots + ahead_bias)[:2]
            (errors,), earlier = backwards(goal - results), (weight, bias)
            weight, bias = step(ahead, errors), ahead_bias + shares @ errors
    return weight, bias - weight @ mean
