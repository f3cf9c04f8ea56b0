"""The optimiser, the learning-rate schedule and the moving average of the weights."""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn

from edgesdk.zoo.network import Yolo

WEIGHT_DECAY = 0.05
WARM_UP_SHARE = 0.04
FINAL_RATE_SHARE = 0.02


def rate_share(progress: float) -> float:
    """The share of the peak learning rate at `progress` (0 to 1): a linear warm-up, then a linear decay."""
    return min(0.02 + progress / WARM_UP_SHARE, 1 - (1 - FINAL_RATE_SHARE) * progress)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is orthogonalised for each convolution, and scaled to the size of AdamW's.

    torch's own Muon takes only matrices, and only recent releases have it.
    """

    def __init__(self, kernels: list[nn.Parameter], rate: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(kernels, {"lr": rate, "weight_decay": weight_decay, "momentum": 0.9})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: dict[tuple[int, int], list[tuple[Tensor, Tensor]]] = {}
            for kernel in group["params"]:
                if kernel not in self.state:
                    self.state[kernel]["velocity"] = torch.zeros_like(kernel)
                velocity = self.state[kernel]["velocity"]
                velocity.lerp_(kernel.grad, 1 - group["momentum"])
                update = kernel.grad.lerp(velocity, group["momentum"]).permute(0, 2, 3, 1).flatten(1)
                by_shape.setdefault(update.shape, []).append((kernel, update))
            for shape, pairs in by_shape.items():
                updates = orthogonalise(torch.stack([update for _, update in pairs]).to(self.dtype))
                for (kernel, _), update in zip(pairs, updates, strict=True):
                    kernel.mul_(1 - group["lr"] * group["weight_decay"])
                    view = kernel.permute(0, 2, 3, 1)
                    view.add_(update.reshape(view.shape), alpha=-group["lr"] * 0.2 * math.sqrt(max(shape)))


def orthogonalise(matrices: Tensor) -> Tensor:
    """Moves the singular values of each matrix in a stack near 1, by five Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


def optimisers_for(network: Yolo, rate: float, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Muon for the convolutions that mix channels; AdamW for depthwise ones, the head, gains and biases."""
    kernels: list[nn.Parameter] = []
    others = list(network.head.parameters())
    for parameter in (*network.backbone.parameters(), *network.neck.parameters()):
        (kernels if parameter.ndim == 4 and min(parameter.shape[:2]) > 1 else others).append(parameter)
    return [
        Muon(kernels, rate, WEIGHT_DECAY, dtype),
        torch.optim.AdamW(others, rate, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
    ]


class MovingAverage:
    """An average of a network's recent weights and statistics, in a copy of the network."""

    def __init__(self, network: Yolo) -> None:
        self.network = deepcopy(network).eval().requires_grad_(False)
        self._averages, self._values = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.network, network)
        )

    def update(self, step: int) -> None:
        """The memory grows with the run, so short runs are not held back by their first weights."""
        torch._foreach_lerp_(self._averages, self._values, max(1 / (1 + step / 20), 1e-4))
