"""Computing boxes only where there is a candidate.

Nearly every cell is background. So on a CPU the trunk graph stops at the scores, and the branch that it leaves out
runs on a window around each cell that passes the threshold, or on the whole level when many do.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from edgesdk import _native
from edgesdk.manifest import Level, SparseLevel
from edgesdk.postprocess import Floats, check_finite
from edgesdk.runtimes import Executable, Outputs
from edgesdk.shortlist import OBJECTNESS

BRANCH_OUTPUT = "values"


class SparseBranch:
    """The part of one level that the trunk leaves out."""

    def __init__(self, level: Level, sparse: SparseLevel, load: Callable[[str], Executable]) -> None:
        self._level, self._sparse = level, sparse
        self._dense = load(sparse.dense_graph)
        self._patches = load(sparse.patch_graph) if sparse.most_cells else None

    def for_candidates(self, trunk: Outputs, thresholds: Floats) -> Floats | None:
        """The level's `boxes` output, right wherever decoding will read it. None if no cell passes."""
        gate = trunk[self._sparse.gate][0]
        if not (selected := _native.select_cells(gate, thresholds)):
            return None
        cells = np.frombuffer(selected, np.int32)
        if self._patches is None or len(cells) > self._sparse.most_cells:
            return self.for_every_cell(trunk)
        output = np.empty(self._dense.graph.outputs[0].shape, np.float32)
        columns = output.reshape(output.shape[1], -1)
        if self._level.anchors:
            columns.reshape(len(gate), -1, gate[0].size)[:, OBJECTNESS] = -np.inf
        self._fill(columns, cells, trunk[self._sparse.features][0], self._patches)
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
                _native.gather_patches(features, batch, self._sparse.window, slot.input)
                values = slot.run()[BRANCH_OUTPUT][: len(batch)]  # later rows are left over from other frames
                check_finite({self._level.boxes: values})
                columns[:, batch] = values.T
