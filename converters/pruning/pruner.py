"""The two things that can be done to a graph: removing channels, and distilling what is left."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import NDArray

from edgesdk.converters.pruning.channels import Channels
from edgesdk.converters.pruning.distillation import distil
from edgesdk.converters.pruning.narrowing import narrowed
from edgesdk.converters.pruning.network import Network
from edgesdk.converters.pruning.pictures import Pictures
from edgesdk.converters.pruning.refit import refit
from edgesdk.converters.pruning.selection import choose_channels
from edgesdk.converters.pruning.sensitivity import measure_sensitivity
from edgesdk.converters.pruning.work import Work
from edgesdk.heads.base import Head

# Refitting holds a few maps for all its pictures at once. This many values in the largest of them take 300 MB.
_VALUES_IN_A_MAP = 75_000_000
_LEAST_PICTURES, _MOST_PICTURES = 8, 160


class Pruner:
    def __init__(
        self,
        source: ir.Model,
        head: Head,
        pixels: NDArray[np.uint8],
        pad_value: int,
        sparse: Collection[str] = (),
        device: str | None = None,
    ) -> None:
        """`pixels` are inputs of the graph, and `sparse` names the layers that a CPU runs only at some cells."""
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._source, self._head, self._sparse = Network(source, self.device), head, sparse
        self._random = torch.Generator().manual_seed(0)
        self._pictures = Pictures(torch.from_numpy(pixels), pad_value, self.device, self._random)
        self._source.check(self._pictures.draw(1))

    @property
    def processor(self) -> str:
        return "CPU" if self.device.type == "cpu" else "GPU"

    def work(self, model: ir.Model) -> float:
        channels = Channels(model)
        return float(Work(model, channels, self._sparse).without(np.zeros(len(channels.groups))))

    def narrowed(self, model: ir.Model, share: float) -> ir.Model | None:
        """With this share of its work left, or as little as can be. None if no channel can go."""
        channels, wide = Channels(model), Network(model, self.device)
        if not channels.groups:
            return None
        count = _VALUES_IN_A_MAP // wide.largest_map
        pixels = self._pictures.draw(min(max(count, _LEAST_PICTURES), _MOST_PICTURES))
        sensitivity = measure_sensitivity(wide, self._head, pixels, self._random)
        removed = choose_channels(model, channels, sensitivity, Work(model, channels, self._sparse), share)
        if not len(removed):
            return None
        kept = channels.kept(removed)
        narrow = Network(narrowed(model, kept), self.device)
        refit(narrow, wide, kept, sensitivity, pixels, self._random)
        return narrow.to_model()

    def distilled(self, model: ir.Model, seconds: float) -> ir.Model:
        student = Network(model, self.device)
        distil(student, self._source, self._head, self._pictures, seconds)
        return student.to_model()
