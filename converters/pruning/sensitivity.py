"""Measuring, on some frames, what each dense layer reads and how much the answers depend on it."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from edgesdk.converters.pruning.answers import answers
from edgesdk.converters.pruning.layers import is_dense
from edgesdk.converters.pruning.network import Network, Outputs
from edgesdk.heads.base import Head

_VALUES_AT_ONCE = 2**22
_POSITIONS = 40_000
# Defects are rare, so positions count by their gradient. The others still get this share, against false alarms.
_EVEN_SHARE = 0.3


@dataclass
class Sensitivity:
    """Of one layer."""

    products: Tensor
    """Weighted sums of products of its input channels, and of a last channel of ones."""
    gradients: Tensor
    """Sums of products of the answers' gradients for its input channels."""
    importance: list[Tensor] = field(default_factory=list)
    """The squared gradient at each position of its output, by batch of frames."""

    @property
    def covariance(self) -> Tensor:
        moments = self.products / self.products[-1, -1]
        return moments[:-1, :-1] - moments[:-1, -1:] * moments[-1:, :-1]


def measure_sensitivity(
    network: Network, head: Head, pixels: Tensor, random: torch.Generator
) -> dict[str, Sensitivity]:
    found: dict[str, Sensitivity] = {}
    for batch in pixels.split(max(_VALUES_AT_ONCE // network.largest_map, 1)):
        outputs: Outputs = {}
        steps = [step for step in network.walk(batch.clone().requires_grad_(), outputs) if is_dense(step[0].node)]
        numbers = answers(head, outputs, {name: output.detach() for name, output in outputs.items()})
        # With random signs, the expected square of one gradient is the sum of the squares of every answer's own.
        signs = torch.randint(2, numbers.shape, generator=random).to(numbers) * 2 - 1
        maps = [each for _, x, y in steps for each in (x, y)]
        gradients = torch.autograd.grad((numbers * signs).sum(), maps, materialize_grads=True)
        for (layer, x, _), of_input, of_output in zip(steps, gradients[::2], gradients[1::2], strict=True):
            rows, slopes = _rows(x.detach()), _rows(of_input)
            strength = slopes.square().sum(1)
            places, counts = sample_positions(strength, _POSITIONS * len(batch) // len(pixels) + 1, random)
            rows = torch.nn.functional.pad(rows[places], (0, 1), value=1).double()
            products = rows.T @ (rows * counts[:, None]) * (strength.sum() / counts.sum() + 1e-20)
            own = found.setdefault(layer.name, Sensitivity(torch.zeros(()), torch.zeros(())))
            own.products = own.products + products.cpu()
            own.gradients = own.gradients + (slopes.T @ slopes).double().cpu()
            own.importance.append(of_output.square().sum(1))
    return found


def sample_positions(importance: Tensor, count: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
    """Places in the flattened map, and how often each was drawn."""
    shares = importance.flatten().double()
    shares = (1 - _EVEN_SHARE) * shares / (shares.sum() + 1e-300) + _EVEN_SHARE / len(shares)
    ends = shares.cumsum(0)
    draws = (torch.arange(count) + torch.rand(count, generator=random, dtype=torch.float64)).to(ends) / count
    places, counts = torch.searchsorted(ends, draws * ends[-1]).clamp(max=len(ends) - 1).unique(return_counts=True)
    return places, counts.float()


def _rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(0, 2)
