"""The raw head of NanoDet and PicoDet: for each level, class scores and the distributions of four distances.

Its decoding joins the graph, since a level of stride 64 need not divide the input, as those of a `GridHead` must.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Family
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import set_outputs
from edgesdk.converters.graph.nodes import dims
from edgesdk.converters.heads.kind import Found
from edgesdk.converters.heads.rows import Layout, read_rows
from edgesdk.errors import ConversionError
from edgesdk.inference.second_stage import softmax
from edgesdk.system.arrays import Floats

_STRIDES = (4, 8, 16, 32, 64, 128)


def read_distributions(model: ir.Model, family: Family) -> Found:
    """The model's outputs are the scores of each level, and then the distributions of each."""
    decoded, new = model.clone(), Builder("distances/")
    levels, (_, _, height, width) = len(model.graph.outputs) // 2, dims(model.graph.inputs[0])
    scores, sides = list(decoded.graph.outputs)[:levels], list(decoded.graph.outputs)[levels:]
    centres, strides = np.hsplit(np.vstack([_cells(dims(level)[1], width, height) for level in scores]), [2])
    bins = dims(sides[0])[2] // 4

    weights = new.Softmax(new.Reshape(new.Concat(*sides, axis=1), [1, -1, 4, bins]), axis=3)
    distances = new.ReduceSum(new.Mul(weights, np.arange(bins, dtype=float)), [3], keepdims=0)
    boxes = new.Add(new.Mul(distances, strides * [-1, -1, 1, 1]), np.tile(centres, 2))
    outputs = {"corners": boxes, "classes": new.Concat(*scores, axis=1)}
    decoded.graph.extend(new.nodes)
    found = read_rows(set_outputs(decoded, outputs), Layout.parse("xyxy,scores"), family)
    arrange = functools.partial(_decode, centres, strides)
    return found._replace(layout=dataclasses.replace(found.layout, arrange=arrange))


def _cells(count: int, width: int, height: int) -> Floats:
    """The x and y of the centre, and the stride, of each cell of the level that has this many."""
    for stride in _STRIDES:
        rows, columns = math.ceil(height / stride), math.ceil(width / stride)
        if rows * columns == count:
            y, x = (np.indices((rows, columns)).reshape(2, -1) + 0.5) * stride
            return np.column_stack([x, y, np.full(count, stride)]).astype(np.float32)
    raise ConversionError(
        f"An output has {count} rows, which is not one for each cell of a {width}x{height} input at any stride. "
        "So this is not the head of NanoDet or PicoDet."
    )


def _decode(centres: Floats, strides: Floats, outputs: Sequence[Floats]) -> Floats:
    """What the bundle is verified against."""
    levels = len(outputs) // 2
    scores, sides = np.hstack(outputs[:levels])[0], np.hstack(outputs[levels:])[0]
    weights = softmax(sides.reshape(4 * len(sides), -1))
    before, after = np.hsplit((weights @ np.arange(weights.shape[1])).reshape(-1, 4) * strides, 2)
    return np.hstack([centres - before, centres + after, scores]).astype(np.float32)[None]
