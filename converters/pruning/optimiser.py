"""SOAP (Vyas and others, 2024): Adam, in the principal axes of each layer's gradients.

A deployed graph has no batch normalisation left, and its channels are strongly correlated. In those axes, one
rate suits every direction.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from edgesdk.converters.pruning.network import Layer

_MOMENTUM, _MEMORY = 0.9, 0.99
_STEPS_BETWEEN_AXES = 20
# A longer side of a matrix keeps its own axes. Finding others would take more time than the frames do.
_LONGEST_SIDE = 1400


class _LayerState:
    """The layer is one matrix, with a row for each output channel and the bias as its last column."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self._is_transposed = layer, layer.node.op_type == "ConvTranspose"
        weights = self._matrix(layer.weight, layer.bias)[:, :-1]
        # Folded normalisation leaves each row at a scale of its own. Steps are relative to that.
        sizes = weights.square().mean(1, keepdim=True).sqrt()
        self._scales = (sizes + 0.1 * sizes.mean()).repeat(1, weights.shape[1] + 1)
        self._scales[:, -1] = 0.3
        self._mean, self._square = torch.zeros_like(self._scales), torch.zeros_like(self._scales)
        sides = {side: size for side, size in enumerate(self._scales.shape) if size <= _LONGEST_SIDE}
        self._products = {side: weights.new_zeros(size, size) for side, size in sides.items()}
        self._axes = {side: torch.eye(size, device=weights.device) for side, size in sides.items()}

    def _matrix(self, weight: Tensor, bias: Tensor) -> Tensor:
        rows = weight.transpose(0, 1) if self._is_transposed else weight
        return torch.cat([rows.reshape(len(bias), -1), bias[:, None]], 1)

    def step(self, count: int, rate: float) -> None:
        weight, bias = self.layer.weight, self.layer.bias
        if weight.grad is None or bias.grad is None:
            return
        gradient = self._matrix(weight.grad, bias.grad) * self._scales
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        for side, products in self._products.items():
            matrix = gradient.T if side else gradient
            products.addmm_(matrix, matrix.T, beta=_MEMORY)
        if count in (1, 2, 4, 8) or not count % _STEPS_BETWEEN_AXES:
            self._find_axes()
        self._square.lerp_(self._turned(gradient).square(), 1 - _MEMORY)
        spread = (self._square / (1 - _MEMORY**count)).sqrt()
        steps = (self._turned(self._mean) / (spread + 1e-4 * spread.mean() + 1e-20)).clamp(-1, 1)
        change = self._turned(steps, back=True) * (rate * self._scales)
        rows = weight.transpose(0, 1) if self._is_transposed else weight
        rows.sub_(change[:, :-1].reshape(rows.shape))
        bias.sub_(change[:, -1])

    def _turned(self, matrix: Tensor, back: bool = False) -> Tensor:
        for side, axes in self._axes.items():
            turn = axes.T if back else axes
            matrix = matrix @ turn if side else turn.T @ matrix
        return matrix

    def _find_axes(self) -> None:
        """One step of subspace iteration, from the axes as they were."""
        for side, products in self._products.items():
            old = self._axes[side]
            moved = products @ old / (products.diagonal().mean() + 1e-30) + 1e-5 * old
            order = (old * moved).sum(0).argsort(descending=True)
            self._square = self._square.index_select(side, order)
            self._axes[side] = torch.linalg.qr(moved[:, order]).Q


class Optimiser:
    def __init__(self, layers: Iterable[Layer]) -> None:
        with torch.no_grad():
            self._states = [_LayerState(layer) for layer in layers]
        self._count = 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """`rate` is the largest change of a weight, as a share of its usual size."""
        self._count += 1
        for state in self._states:
            state.step(self._count, rate)
            state.layer.zero_grad()
