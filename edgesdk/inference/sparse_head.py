"""Computing boxes, angles and masks only where there is a candidate.

Nearly every cell is background. So on a CPU the trunk graph stops at the scores, and the branch that it leaves out
runs on a window around each cell that passes the threshold, or on the whole level when many do. Prototypes are
computed in blocks, only under the boxes that NMS kept.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.bundle.manifest import SparseLevel
from edgesdk.heads.grid import GridHead
from edgesdk.heads.segmenting import PROTOTYPES
from edgesdk.runtimes import Executable, Outputs
from edgesdk.runtimes.base import check_finite
from edgesdk.system.arrays import Floats, Size

BRANCH_OUTPUT = "values"


def output_of(sparse: SparseLevel, head: GridHead) -> str:
    """The output of the head that a branch computes."""
    level = next(level for level in head.levels if level.stride == sparse.stride)
    return {"": level.deferred, "extras": level.extras, "prototypes": PROTOTYPES}[sparse.part]


class SparseBranch:
    """One part of the head that the trunk leaves out."""

    def __init__(self, head: GridHead, sparse: SparseLevel, load: Callable[[str], Executable]) -> None:
        self._head, self.sparse, self.output = head, sparse, output_of(sparse, head)
        self.level = next(level for level in head.levels if level.stride == sparse.stride)
        self._dense = load(sparse.dense_graph)
        self._patches = load(sparse.patch_graph) if sparse.most_cells else None

    def new_buffer(self) -> Floats:
        return np.zeros(self._dense.graph.outputs[0].shape, np.float32)

    def for_cells(self, trunk: Outputs, cells: NDArray[np.int32], buffer: Floats) -> Floats:
        """Its output, right at these cells."""
        if len(cells) > self.sparse.most_cells:
            return self.for_every_cell(trunk)
        columns = self._head.blank(self.level, self.output, buffer).reshape(buffer.shape[1], -1)
        for batch, values in self._run_patches(trunk, cells):
            columns[:, batch] = values.T
        return buffer

    def for_windows(self, trunk: Outputs, windows: NDArray[np.int64], buffer: Floats) -> Floats:
        """Its output, right in these windows of it."""
        if self._patches is None:  # the map may be smaller than a block
            return self.for_every_cell(trunk)
        (_, height, width, _), block = trunk[self.sparse.features].shape, self.sparse.block
        scale = buffer.shape[2] // height
        in_cells = np.maximum(windows + np.array([0, 0, 1, 1]) * (scale - 1), 0) // scale
        corners = blocks_covering(in_cells, block, (width, height))
        if len(corners) > self.sparse.most_cells:
            return self.for_every_cell(trunk)
        centres = np.array([(top + block // 2) * width + left + block // 2 for left, top in corners], np.int32)
        side, places = block * scale, iter(corners)
        for _, values in self._run_patches(trunk, centres):
            for patch, (left, top) in zip(values, places, strict=False):
                buffer[0, :, top * scale :, left * scale :][:, :side, :side] = patch.reshape(-1, side, side)
        return buffer

    def for_every_cell(self, trunk: Outputs) -> Floats:
        with self._dense.slot() as slot:
            slot.input[...] = trunk[self.sparse.features]
            outputs = slot.run()
            check_finite(outputs)
            return outputs[BRANCH_OUTPUT].copy()

    def _run_patches(self, trunk: Outputs, cells: NDArray[np.int32]) -> Iterator[tuple[NDArray[np.int32], Floats]]:
        """Some of the cells at a time, and a row of values for each."""
        if not len(cells):
            return
        assert self._patches is not None
        with self._patches.slot() as slot:
            for start in range(0, len(cells), len(slot.input)):
                batch = cells[start : start + len(slot.input)]
                _imaging.gather_patches(trunk[self.sparse.features][0], batch, self.sparse.window, slot.input)
                values = slot.run()[BRANCH_OUTPUT][: len(batch)]  # later rows are left over from other frames
                check_finite({self.output: values})
                yield batch, values


def blocks_covering(windows: NDArray[np.int64], block: int, size: Size) -> list[tuple[int, int]]:
    """The top left corners of few square blocks that lie on a map and cover these windows of it."""
    needed, corners = np.zeros(size[::-1], np.bool_), []
    for left, top, right, bottom in windows.tolist():
        needed[top:bottom, left:right] = True
    # Each block takes the highest cell that is left, and starts at the leftmost one that is near it.
    while needed.flat[first := int(needed.argmax())]:
        row, column = divmod(first, size[0])
        top, reach = min(row, size[1] - block), max(column - block + 1, 0)
        left = min(reach + int(needed[top : top + block, reach : column + 1].any(axis=0).argmax()), size[0] - block)
        needed[top : top + block, left : left + block] = False
        corners.append((left, top))
    return corners
