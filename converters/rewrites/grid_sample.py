"""GridSample written as four gathers. It is slower, so it is only a way out for a GPU that miscomputes the operator."""

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder, new_constant
from edgesdk.converters.graph.models import tidy
from edgesdk.converters.graph.nodes import attribute, dims, source

FLOAT = ir.DataType.FLOAT


def as_gathers(model: ir.Model) -> ir.Model | None:
    """A copy, or None if there is no bilinear GridSample."""
    result = model.clone()
    samplers = [node for node in result.graph if _is_bilinear_sampler(node)]
    for number, node in enumerate(samplers):
        new = Builder(f"gathers{number}/")
        sampled = _sample(new, node)
        result.graph.insert_before(node, new.nodes)
        ir.convenience.replace_all_uses_with(node.outputs[0], sampled, replace_graph_outputs=True)
    return tidy(result) if samplers else None


def _is_bilinear_sampler(node: ir.Node) -> bool:
    return (
        node.op_type == "GridSample"
        and attribute(node, "mode", "bilinear") == "bilinear"
        and attribute(node, "padding_mode", "zeros") in ("zeros", "border")
    )


def _sample(new: Builder, node: ir.Node) -> ir.Value:
    """In FP32 whatever the graph's precision, since FP16 cannot hold a position on a large map."""
    dtype = source(node).dtype
    maps, grid = (source(node, at) if dtype == FLOAT else new.Cast(source(node, at), to=FLOAT) for at in (0, 1))
    batch, channels, height, width = dims(source(node))
    # With a border of zeros, every point has four neighbours. The table has a row for each pixel.
    padded = new.Pad(maps, [0, 0, 1, 1, 0, 0, 1, 1])
    table = new.Reshape(new.Transpose(padded, perm=[0, 2, 3, 1]), [-1, channels])
    column, across = _position(new, node, new.Slice(grid, [0], [1], [3]), width)
    row, down = _position(new, node, new.Slice(grid, [1], [2], [3]), height)

    pitch = width + 2
    top_left = new.Squeeze(new.Cast(new.Add(new.Mul(row, float(pitch)), column), to=ir.DataType.INT32), [3])
    starts = np.arange(batch, dtype=np.int32).reshape(-1, 1, 1) * np.int32((height + 2) * pitch)

    def neighbours(step: int) -> ir.Value:
        offsets = new_constant(starts + np.int32(step), f"{top_left.name}_plus{step}")  # TensorRT 8.6 has no int64
        return new.Gather(table, new.Add(top_left, offsets), axis=0)

    def between(first: ir.Value, second: ir.Value, share: ir.Value) -> ir.Value:
        return new.Add(first, new.Mul(new.Sub(second, first), share))

    upper, lower = (between(neighbours(step), neighbours(step + 1), across) for step in (0, pitch))
    sampled = new.Transpose(between(upper, lower, down), perm=[0, 3, 1, 2])
    return sampled if dtype == FLOAT else new.Cast(sampled, to=dtype)


def _position(new: Builder, node: ir.Node, coordinate: ir.Value, side: int) -> tuple[ir.Value, ir.Value]:
    """Along one axis of the padded map: the pixel before each point, and the share of the way to the next."""
    span = side - 1 if attribute(node, "align_corners", 0) else side
    position = new.Add(new.Mul(coordinate, span / 2), (side + 1) / 2)
    first, last = (1, side) if attribute(node, "padding_mode") == "border" else (0, side + 1)
    position = new.Clip(position, float(first), float(last))
    before = new.Min(new.Floor(position), float(side))
    return before, new.Sub(position, before)
