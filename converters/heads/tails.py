"""What can follow a raw head in a graph: picking its best cells, or decoding them all."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Manifest
from edgesdk.converters.graph.builder import Builder, new_constant
from edgesdk.converters.graph.models import set_outputs, values_of
from edgesdk.converters.heads import KINDS
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.maps import MapHead
from edgesdk.heads.rows import BOXES, SCORES
from edgesdk.inference.top_cells import TOP_CELLS_OUTPUTS
from edgesdk.system.arrays import Array, Size

# An object lights about ten cells. A frame with more than this many is fetched in full.
MOST_TOP_CELLS = 512
# TopK runs serially along its axis, and side by side across the others.
_MOST_GROUPS = 8


def top_cells_tail(head: GridHead, size: Size) -> bytes:
    """To be appended to a detector's bytes. See `edgesdk.inference.top_cells` for its outputs."""
    new = Builder("shortlist/")
    maps = {name: ir.val(name, ir.DataType.FLOAT, shape) for name, shape in head.outputs(size).items()}
    count = sum(head.cell_counts(size))
    groups = max(each for each in range(1, _MOST_GROUPS + 1) if not count % each and (each == 1 or count // each >= 16))
    length = max(min(MOST_TOP_CELLS, count // 4) // groups, 1)
    columns = _columns(new, head, maps)
    ranking = new.ReduceMax(new.rows(columns, head.score_logits.start, len(head.score_logits)), axes=[0])
    # Neighbours go to different groups, so that no one defect fills a group.
    by_group = new.Transpose(new.Reshape(ranking, [-1, groups]), perm=[1, 0])
    best, places = new.several("TopK", 2, by_group, [length], axis=1)
    step = new_constant(np.array([[groups]], np.int32), "shortlist/step")  # TensorRT 8.6 has no 64-bit integers
    firsts = new_constant(np.arange(groups, dtype=np.int32)[:, None], "shortlist/firsts")
    cells = new.Reshape(new.Add(new.Mul(new.Cast(places, to=ir.DataType.INT32), step), firsts), [-1])
    results = (cells, best, new.Gather(columns, cells, axis=1), new.ReduceSum(columns, [1], keepdims=0))
    tail = ir.to_proto(new.model(list(maps.values()), dict(zip(TOP_CELLS_OUTPUTS, results, strict=True))))
    del tail.graph.input[:], tail.graph.value_info[:], tail.opset_import[:]  # the detector has them
    content: bytes = tail.SerializeToString(deterministic=True)
    return content


def with_decoding(detector: ir.Model, manifest: Manifest) -> ir.Model:
    """A copy that gives `boxes`, as corners in pixels of the input, and `scores` by class: a row for every cell.

    A head may add `angles`, or `coefficients` and `prototypes`. A map needs no decoding.
    """
    result, head, new = detector.clone(), manifest.head, Builder("decoding/")
    values = values_of(result)
    if isinstance(head, GridHead):
        columns, grid = _columns(new, head, values), _grid(head, manifest.geometry.size)
        *corners, scores = KINDS[type(head)].decode(new, head, manifest.rules, columns, grid)
        matrices = {BOXES: new.Concat(*corners, axis=0), SCORES: scores}
        matrices |= KINDS[type(head)].other_outputs(new, head, columns)
        outputs = {name: new.Unsqueeze(new.Transpose(matrix, perm=[1, 0]), [0]) for name, matrix in matrices.items()}
        outputs |= {name: values[name] for name in head.shared_outputs}
    elif isinstance(head, MapHead):
        return result
    else:
        outputs = {BOXES: values[BOXES], SCORES: new.Sigmoid(values[SCORES]) if head.logits else values[SCORES]}
        values[SCORES].name = "logits"
    result.graph.extend(new.nodes)
    return set_outputs(result, outputs)


def _columns(new: Builder, head: GridHead, maps: Mapping[str, ir.Value]) -> ir.Value:
    """The whole head as one matrix, with a column for each cell."""

    def matrix(level: Level, values: ir.Value, count: int) -> ir.Value:
        if level.anchors:
            values = new.Transpose(new.Reshape(values, [len(level.anchors), count, -1]), perm=[1, 0, 2])
        return new.Reshape(values, [count, -1])

    levels = ([matrix(level, maps[name], count) for name, count in head.values(level).items()] for level in head.levels)
    return new.Concat(*(new.Concat(*parts, axis=0) if parts[1:] else parts[0] for parts in levels), axis=1)


def _grid(head: GridHead, size: Size) -> Array:
    """A column for each cell, in pixels: its centre's x and y, its stride, and its anchor's width and height."""
    parts = []
    for level in head.levels:
        y, x = (np.indices(level.grid(size)[1:]).reshape(2, -1) + 0.5) * level.stride
        parts += [np.stack(np.broadcast_arrays(x, y, level.stride, *anchor)) for anchor in level.anchors or [(0, 0)]]
    return np.hstack(parts)
