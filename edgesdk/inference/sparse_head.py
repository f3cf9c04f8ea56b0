"""Computing boxes only where there is a candidate.

Nearly every cell is background. So on a CPU the trunk graph stops at the scores, and the branch that it leaves out
runs on a window around each cell that passes the threshold, or on the whole level when many do.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.bundle.manifest import SparseLevel
from edgesdk.heads.grid import GridHead, Level
from edgesdk.runtimes import Executable, Outputs
from edgesdk.runtimes.base import check_finite
from edgesdk.system.arrays import Floats

BRANCH_OUTPUT = "values"


class SparseBranch:
    """The part of one level that the trunk leaves out."""

    def __init__(self, head: GridHead, level: Level, sparse: SparseLevel, load: Callable[[str], Executable]) -> None:
        self._head, self._level, self._sparse = head, level, sparse
        self._dense = load(sparse.dense_graph)
        self._patches = load(sparse.patch_graph) if sparse.most_cells else None

    def new_buffer(self) -> Floats:
        return np.empty(self._dense.graph.outputs[0].shape, np.float32)

    def for_candidates(self, trunk: Outputs, thresholds: Floats, buffer: Floats) -> Floats | None:
        """The level's deferred output, right wherever decoding will read it. None if no cell passes."""
        gate = trunk[self._sparse.gate][0]
        if not (selected := _imaging.select_cells(gate, thresholds)):
            return None
        cells = np.frombuffer(selected, np.int32)
        if self._patches is None or len(cells) > self._sparse.most_cells:
            return self.for_every_cell(trunk)
        output = self._head.blank(self._level, self._level.deferred, buffer)
        self._fill(output.reshape(output.shape[1], -1), cells, trunk[self._sparse.features][0], self._patches)
        return output

    def for_every_cell(self, trunk: Outputs) -> Floats:
        with self._dense.slot() as slot:
            slot.input[...] = trunk[self._sparse.features]
            outputs = slot.run()
            check_finite(outputs)
            return outputs[BRANCH_OUTPUT].copy()

    def _fill(self, columns: Floats, cells: NDArray[np.int32], features: Floats, patches: Executable) -> None:
        with patches.slot() as slot:
            for start in range(0, len(cells), len(slot.input)):
                batch = cells[start : start + len(slot.input)]
                _imaging.gather_patches(features, batch, self._sparse.window, slot.input)
                values = slot.run()[BRANCH_OUTPUT][: len(batch)]  # later rows are left over from other frames
                check_finite({self._level.deferred: values})
                columns[:, batch] = values.T
