"""Computing boxes, angles and masks only where there is a candidate.

Nearly every cell is background. So on a CPU the trunk graph stops at the scores, and the branch that it leaves out
runs on a window around each cell that passes the threshold, or on the whole level when many do. Prototypes are
computed in blocks, only under the boxes that NMS kept.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.bundle.manifest import Manifest, SparseLevel
from edgesdk.heads.grid import GridHead
from edgesdk.heads.layout import BranchLayout, Layout, packed_layout
from edgesdk.heads.segmenting import PROTOTYPES
from edgesdk.runtimes import Executable, Outputs
from edgesdk.runtimes.base import check_finite
from edgesdk.system.arrays import Floats, Size

BRANCH_OUTPUT = "values"


def output_of(sparse: SparseLevel, head: GridHead) -> str:
    """The output of the head that a branch computes."""
    level = next(level for level in head.levels if level.stride == sparse.stride)
    return {"": level.deferred, "extras": level.extras, "prototypes": PROTOTYPES}[sparse.part]


def branch_layout(sparse: SparseLevel, head: GridHead) -> BranchLayout:
    """The tensors that only its own graphs have are named after those."""
    patches = (f"{sparse.patch_graph}/input", f"{sparse.patch_graph}/output") if sparse.most_cells else ("", "")
    tensors = output_of(sparse, head), sparse.logits, sparse.features, f"{sparse.dense_graph}/input", *patches
    return BranchLayout(*tensors, sparse.window, sparse.most_cells)


def layout_with(branches: tuple[SparseLevel, ...], manifest: Manifest) -> Layout:
    """Of a head whose trunk leaves out these branches."""
    head, (width, height) = manifest.head, manifest.geometry.size
    assert isinstance(head, GridHead)
    left_out = {each.output: each for each in (branch_layout(sparse, head) for sparse in branches)}
    levels = (
        head.layout_of(level, (width // level.stride, height // level.stride))._replace(
            branches=tuple(left_out[name] for name in (level.deferred, level.extras) if name in left_out)
        )
        for level in head.levels
    )
    return packed_layout(tuple(levels), head.extras)


class SparseBranch:
    """One part of the head that the trunk leaves out. The C says when its graphs run, but for the prototypes."""

    def __init__(self, head: GridHead, sparse: SparseLevel, load: Callable[[str], Executable]) -> None:
        self.sparse, self.names = sparse, branch_layout(sparse, head)
        self._graphs = {self.names.output: (load(sparse.dense_graph), self.names.dense_input)}
        """By the tensor that each writes, with the one that it reads."""
        if sparse.most_cells:
            self._graphs[self.names.values] = load(sparse.patch_graph), self.names.patches

    def new_buffers(self) -> dict[str, Floats]:
        shapes = {written: executable.graph.outputs[0].shape for written, (executable, _) in self._graphs.items()}
        if self.sparse.most_cells:
            shapes[self.names.patches] = self._graphs[self.names.values][0].graph.input.shape
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

    def compute(self, name: str, tensors: Outputs) -> Floats:
        """Run the graph that writes this tensor."""
        executable, source = self._graphs[name]
        with executable.slot() as slot:
            slot.input[...] = tensors[source]
            tensors[name][...] = slot.run()[BRANCH_OUTPUT]
        return tensors[name]

    def for_every_cell(self, tensors: Outputs) -> Floats:
        output = self.compute(self.names.output, tensors)
        check_finite({self.names.output: output})
        return output

    def for_windows(self, tensors: Outputs, windows: NDArray[np.int64]) -> Floats:
        """Its output, right in these windows of it."""
        if not self.sparse.most_cells:  # the map may be smaller than a block
            return self.for_every_cell(tensors)
        features, output, patches = (
            tensors[name] for name in (self.names.features, self.names.output, self.names.patches)
        )
        (_, height, width, _), block = features.shape, self.sparse.block
        scale = output.shape[2] // height
        in_cells = np.maximum(windows + np.array([0, 0, 1, 1]) * (scale - 1), 0) // scale
        corners = blocks_covering(in_cells, block, (width, height))
        if len(corners) > self.sparse.most_cells:
            return self.for_every_cell(tensors)
        side = block * scale
        for batch in (corners[start : start + len(patches)] for start in range(0, len(corners), len(patches))):
            centres = np.array([(top + block // 2) * width + left + block // 2 for left, top in batch], np.int32)
            _imaging.gather_patches(features[0], centres, self.sparse.window, patches)
            values = self.compute(self.names.values, tensors)[: len(batch)]  # later rows are left from other frames
            check_finite({self.names.output: values})
            for patch, (left, top) in zip(values, batch, strict=True):
                output[0, :, top * scale :, left * scale :][:, :side, :side] = patch.reshape(-1, side, side)
        return output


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
