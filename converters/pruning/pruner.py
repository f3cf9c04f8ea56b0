"""What can be done to a graph: removing channels, fitting what is left again, and distilling it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import NDArray

from edgesdk.converters.pruning.channels import Channels, Ids
from edgesdk.converters.pruning.distillation import distil
from edgesdk.converters.pruning.narrowing import narrowed
from edgesdk.converters.pruning.network import Network
from edgesdk.converters.pruning.pictures import Pictures
from edgesdk.converters.pruning.refit import refit
from edgesdk.converters.pruning.selection import choose_channels
from edgesdk.converters.pruning.sensitivity import Sensitivity, measure_sensitivity
from edgesdk.converters.pruning.work import Work
from edgesdk.heads.base import Head

# Refitting holds a few maps for all its pictures at once. This many values in the largest of them take 300 MB.
_VALUES_IN_A_MAP = 75_000_000
_LEAST_PICTURES, _MOST_PICTURES = 8, 160
# A little more than a plain average, since later rounds start from better layers before them.
_SHARE_OF_A_ROUND = 1.3


class Candidate(NamedTuple):
    model: ir.Model
    reference: ir.Model
    """The network whose maps it imitates: the source, or the last one that was distilled."""
    kept: Mapping[str, Ids]
    """Which of the reference's channels each map has. Empty if it is the reference."""
    gain: float = 1
    """The source's work over its own."""
    rounds: int = 0
    """Of refitting."""
    distilled: float = 0
    """Seconds, with those of the networks that it was cut from."""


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
        self.whole, self._whole_work = Candidate(source, source, {}), self.work(source)

    @property
    def processor(self) -> str:
        return "CPU" if self.device.type == "cpu" else "GPU"

    def work(self, model: ir.Model) -> float:
        channels = Channels(model)
        return float(Work(model, channels, self._sparse).without(np.zeros(len(channels.groups))))

    def narrowed(self, wide: Candidate, share: float) -> Candidate | None:
        """With this share of its work left, or as little as can be, after one round of refitting.

        None if no channel can go.
        """
        channels = Channels(wide.model)
        if not channels.groups:
            return None
        pixels, sensitivity = self._measured(wide.model)
        work = Work(wide.model, channels, self._sparse)
        removed = choose_channels(wide.model, channels, sensitivity, work, share)
        if not len(removed):
            return None
        kept = channels.kept(removed)
        model = narrowed(wide.model, kept)
        if wide.kept:
            kept = {name: wide.kept[name][places] for name, places in kept.items() if name in wide.kept}
        narrow = wide._replace(model=model, kept=kept, gain=self._whole_work / self.work(model), rounds=0)
        return self._refitted(narrow, pixels, sensitivity)

    def refitted(self, candidate: Candidate) -> Candidate:
        """One more round, on other pictures."""
        return self._refitted(candidate, *self._measured(candidate.reference))

    def distilled(self, candidate: Candidate, seconds: float) -> Candidate:
        student = Network(candidate.model, self.device)
        distil(student, self._source, self._head, self._pictures, seconds)
        model = student.to_model()
        return Candidate(model, model, {}, candidate.gain, distilled=candidate.distilled + seconds)

    def _measured(self, model: ir.Model) -> tuple[torch.Tensor, dict[str, Sensitivity]]:
        count = _VALUES_IN_A_MAP // self._source.largest_map
        pixels = self._pictures.draw(min(max(count, _LEAST_PICTURES), _MOST_PICTURES))
        return pixels, measure_sensitivity(Network(model, self.device), self._head, pixels, self._random)

    def _refitted(self, candidate: Candidate, pixels: torch.Tensor, sensitivity: dict[str, Sensitivity]) -> Candidate:
        narrow, wide = Network(candidate.model, self.device), Network(candidate.reference, self.device)
        rounds = candidate.rounds + 1
        refit(narrow, wide, candidate.kept, sensitivity, pixels, self._random, min(_SHARE_OF_A_ROUND / rounds, 1))
        return candidate._replace(model=narrow.to_model(), rounds=rounds)
