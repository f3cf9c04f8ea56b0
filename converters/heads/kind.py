"""What conversion needs to know about a kind of head that predicts from a grid."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from edgesdk.bundle.manifest import Family
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.heads.source_output import OutputReader
from edgesdk.heads import AnyHead
from edgesdk.heads.anchor_based import AnchorBased
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.rules import Rules
from edgesdk.heads.yolox import Yolox
from edgesdk.system.arrays import Array, Floats


class Maps(NamedTuple):
    """Feature maps that may be the head, and what they hold for one input."""

    names: dict[int, list[str]]
    """By stride."""
    channels: tuple[int, ...]
    """Of each map of a stride. They are the same at every stride."""
    cells: int
    values: Mapping[str, Floats]
    prototypes: str = ""
    """The name of the model's second output, if it has one."""
    input_height: int = 0


class Reading(NamedTuple):
    """One way to read the head."""

    head: AnchorBased | AnchorFree | Yolox
    reader: OutputReader
    channels: Mapping[str, Sequence[tuple[str, int, int]]]
    """For each output of the cut graph, the tensors that make it up, and the range of channels of each."""


class Found(NamedTuple):
    """A model, cut at its head."""

    network: ir.Model
    head: AnyHead
    reader: OutputReader
    family: Callable[[], Family]
    """For a model that does not name its framework."""


class HeadKind(ABC):
    @abstractmethod
    def readings(self, maps: Maps, decoded: Floats) -> Iterator[Reading]:
        """Each head of this kind that the shapes allow. `decoded` is the model's own output."""

    @abstractmethod
    def family(self, reading: Reading) -> Family:
        """For a model that does not name its framework."""

    @abstractmethod
    def decode(self, new: Builder, head: GridHead, rules: Rules, values: ir.Value, grid: Array) -> Sequence[ir.Value]:
        """Nodes for the top left corners, the bottom right ones and the scores. All have a column for each cell.

        The rows of `grid` are the x and y of a cell's centre, its stride, and its anchor's width and height.
        """

    def other_outputs(self, new: Builder, head: GridHead, values: ir.Value) -> dict[str, ir.Value]:
        """What an exported model gives beside boxes and scores, with a column for each cell."""
        return {}

    def sparse_part(self, head: GridHead, nodes: Sequence[ir.Node]) -> Sequence[ir.Node]:
        """Of the layers that end in a level's deferred output, those that only a cell that passes needs."""
        return nodes

    @abstractmethod
    def logits_name(self, new: Builder, head: GridHead, level: Level, part: Sequence[ir.Node], scores: ir.Value) -> str:
        """The name of the value that holds the level's score logits without `part`. It may add nodes for that."""
