"""Finding the raw head in a graph, and cutting box decoding off.

Names prove nothing in a fork. So the graph is searched for the last feature maps before decoding, every reading that
their shapes allow is decoded, and the one that reproduces the model's own output is taken.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.probe import probe_pixels
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import set_outputs, values_of, with_outputs
from edgesdk.converters.graph.nodes import dims, maker, name_of, operands
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.heads import KINDS
from edgesdk.converters.heads.kind import Maps, Reading
from edgesdk.converters.inputs.pixels import source_tensor
from edgesdk.errors import ConversionError
from edgesdk.evaluation.agreement import decode_cells
from edgesdk.heads.rules import Rules
from edgesdk.system.arrays import Floats

_RESHAPING = {"Reshape", "Flatten", "Transpose"}
_SUPPORTED = (
    "edgesdk reads the anchor-based heads of YOLOv5 and YOLOv7, and the anchor-free heads of YOLOv8 to YOLO26, "
    "from a model whose first output is its decoded boxes"
)

MapsByStride = dict[int, list[str]]


def recognise_head(model: ir.Model) -> Reading:
    decoded = _decoded_output(model)
    output, (_, channels, *size) = name_of(decoded), dims(model.graph.inputs[0])
    boundaries = _find_boundaries(decoded, size)
    maps = [name for boundary in boundaries for names in boundary.values() for name in names]
    values = Reference(with_outputs(model, [output, *maps]))(source_tensor(probe_pixels((1, 3, *size)), channels))
    if not all(np.isfinite(value).all() for value in values.values()):
        raise ConversionError("The model's own output holds NaN or infinity. Its training probably diverged.")

    def excess(reading: Reading) -> float:
        outputs = {name: values[tensor][:, start:end] for name, (tensor, start, end) in reading.channels.items()}
        return reading.layout.deviation(values[output], decode_cells(outputs, reading.head, Rules()), Rules()).excess

    readings = [reading for boundary in boundaries for reading in _readings(boundary, values, values[output])]
    for reading in readings:
        if excess(reading) <= 1:
            return reading
    if any(len(names) > 2 for names in boundaries[0].values()) and not readings:
        raise ConversionError(
            "This head predicts more than boxes and classes, as segmentation, pose and oriented-box models do. "
            f"{_SUPPORTED}."
        )
    raise ConversionError(f"No known decoding reproduces this model's output of shape {dims(decoded)}. {_SUPPORTED}.")


def cut_at_head(model: ir.Model, reading: Reading) -> ir.Model:
    result, new = model.clone(), Builder("head/")
    values = values_of(result)
    outputs = {
        name: values[tensor]
        if end - start == dims(values[tensor])[1]
        else new.Slice(values[tensor], [start], [end], [1])
        for name, (tensor, start, end) in reading.channels.items()
    }
    result.graph.extend(new.nodes)
    return set_outputs(result, outputs)


def _decoded_output(model: ir.Model) -> ir.Value:
    first, ranks = model.graph.outputs[0], [len(dims(output)) for output in model.graph.outputs]
    if ranks[0] == 2:
        raise ConversionError(
            f"This is a classifier, not a detector: its output has shape {dims(first)}. "
            "To name a detector's boxes with it, pass it as --classifier."
        )
    if ranks[0] != 3:
        raise ConversionError(
            f"The model's output, of shape {dims(first)}, is not decoded, so it records no anchors. "
            "Convert the .pt file, or export again with decoding (for YOLOv7, --grid)."
        )
    if 4 in ranks:
        raise ConversionError(f"This is a segmentation model: it also puts out mask prototypes. {_SUPPORTED}.")
    return first


def _find_boundaries(decoded: ir.Value, size: Sequence[int]) -> list[MapsByStride]:
    """The last maps that convolutions write, and the last maps before they are flattened."""

    def stride_of(value: ir.Value) -> int:
        shape = dims(value)
        if len(shape) != 4 or not all(shape) or maker(value, *_RESHAPING):
            return 0
        stride = size[0] // shape[2]
        return stride if [shape[2] * stride, shape[3] * stride] == size else 0

    def walk_back(stops_at: Callable[[ir.Node, ir.Node | None], bool]) -> MapsByStride:
        found: MapsByStride = {}
        seen = set()
        stack: list[tuple[ir.Value, ir.Node | None]] = [(decoded, None)]
        while stack:
            value, reader = stack.pop()
            if value in seen or (writer := value.producer()) is None:
                continue
            seen.add(value)
            if stride_of(value) and stops_at(writer, reader):
                found.setdefault(stride_of(value), []).append(name_of(value))
            else:
                stack += [(earlier, writer) for earlier in reversed(operands(writer))]
        return found

    return [
        walk_back(lambda writer, reader: writer.op_type == "Conv"),
        walk_back(lambda writer, reader: reader is not None and reader.op_type in _RESHAPING),
    ]


def _readings(names: MapsByStride, values: Mapping[str, Floats], decoded: Floats) -> Iterator[Reading]:
    widths = {tuple(values[name].shape[1] for name in level) for level in names.values()}
    if len(widths) == 1:
        maps = Maps(names, widths.pop(), sum(values[level[0]][0, 0].size for level in names.values()), values)
        for kind in KINDS.values():
            yield from kind.readings(maps, decoded)
