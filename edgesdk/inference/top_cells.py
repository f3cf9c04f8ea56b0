"""The best cells of a head, picked on the GPU so that the others need not be copied to the host."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, Graph, Precision
from edgesdk.errors import SelfCheckError
from edgesdk.heads.grid import GridHead
from edgesdk.runtimes import Executable, Outputs, Runtime
from edgesdk.runtimes.base import LazyOutputs
from edgesdk.runtimes.step_down import or_step_down
from edgesdk.system.arrays import Floats, Size

TOP_CELLS_FILE = "graphs/shortlist.tail"
"""Part of an ONNX model. Protobuf merges messages that are joined, so it extends any graph with the head's outputs."""
TOP_CELLS_OUTPUTS = tuple(f"shortlist/{name}" for name in ("cells", "logits", "values", "sums"))


def load_graph(runtime: Runtime, bundle: Bundle, name: str, precision: Precision) -> Executable:
    """`runtime.load`, with the top cells where they save a copy."""
    graph = runtime.graph_in(bundle, name, precision)
    if not (graph and name == DETECTOR and runtime.has_lazy_outputs and TOP_CELLS_FILE in bundle.files):
        return runtime.load(bundle, name, precision)
    return or_step_down(
        runtime,
        bundle.manifest.checksums[graph.model_file],
        f"In {precision.upper()}, all cells are copied from the GPU and not only the best.",
        lambda: _load_with_top_cells(runtime, bundle, graph),
        lambda: runtime.load(bundle, name, precision),
    )


def _load_with_top_cells(runtime: Runtime, bundle: Bundle, graph: Graph) -> Executable:
    executable = runtime.load(with_top_cells(bundle, graph), graph.name, graph.precision)
    with executable.probed() as outputs:
        assert isinstance(outputs, LazyOutputs)
        assert isinstance(bundle.manifest.head, GridHead)
        if not TopCells.of(outputs.extras).are_best_of(outputs, bundle.manifest.head):
            raise SelfCheckError(
                f"Self-check failed on {runtime.name} ({runtime.device}): the engine does not pick the best cells of "
                "its own outputs."
            )
    return executable


def with_top_cells(bundle: Bundle, graph: Graph) -> Bundle:
    """The bundle with the nodes that pick the best cells joined to this graph of the detector."""
    return bundle.with_files({graph.model_file: bundle.files[graph.model_file] + bundle.files[TOP_CELLS_FILE]})


class TopCells(NamedTuple):
    cells: NDArray[np.int32]
    logits: Floats
    """Each listed cell's best score logit, highest first. There is a row for each group: of n, every nth cell."""
    values: Floats
    """A column for each listed cell."""
    sums: Floats
    """Each value's sum over all cells. NaN or infinity anywhere shows here."""

    @classmethod
    def of(cls, extras: Outputs) -> "TopCells":
        return cls._make(extras[name] for name in TOP_CELLS_OUTPUTS)

    def as_outputs(self, head: GridHead, size: Size, threshold: float) -> dict[str, Floats] | None:
        """Outputs that decode to the same candidates as the full ones, without the levels that have none.

        None if the list cannot tell: a group is full, or a value somewhere is not finite.
        """
        lowest = 0.999 * threshold  # errs low; the exact test is the decoder's
        if lowest <= 0 or not np.isfinite(self.sums).all():
            return None
        by_group = np.atleast_2d(self.logits) > math.log(lowest / (1 - lowest))
        if by_group.all(axis=1).any():
            return None
        if not (passing := by_group.reshape(-1)).any():
            return {}
        cells, values, shapes = self.cells[passing], self.values[:, passing], head.outputs(size)
        outputs, end = {}, 0
        for level in head.levels:
            grid = level.grid(size)
            start, end = end, end + math.prod(grid)
            if not (here := (start <= cells) & (cells < end)).any():
                continue
            anchors, positions = np.divmod(cells[here] - start, math.prod(grid[1:]))
            rest = values[:, here]
            for name, count in head.values(level).items():
                outputs[name] = head.blank(level, name, np.empty(shapes[name], np.float32))
                level.by_anchor(outputs[name])[anchors, :, positions], rest = rest[:count].T, rest[count:]
        return outputs

    def are_best_of(self, outputs: Outputs, head: GridHead) -> bool:
        levels = (np.hstack([level.by_anchor(outputs[name]) for name in head.values(level)]) for level in head.levels)
        columns = np.hstack([anchor for level in levels for anchor in level])
        ranking, cells = columns[head.score_logits].max(axis=0), self.cells
        if len(np.unique(cells)) < len(cells) or cells.min() < 0 or cells.max() >= len(ranking):
            return False
        logits = np.atleast_2d(self.logits)  # in bundles of format 1, one group has no axis
        best = np.sort(ranking.reshape(-1, len(logits)).T)[:, ::-1][:, : logits.shape[1]]
        pairs = ((self.values, columns[:, cells]), (logits.reshape(-1), ranking[cells]), (logits, best))
        # A compiler may round to FP16 on the way to one output and not to the other.
        return all(np.allclose(listed, dense, rtol=2e-3, atol=2e-3) for listed, dense in pairs)
