"""Finding the raw head in a graph, and cutting box decoding off.

Names prove nothing in a fork. So the graph is searched for the last feature maps before decoding, every reading that
their shapes allow is decoded, and the one that reproduces the model's own output is taken.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import PixelFormat
from edgesdk.bundle.probe import probe_pixels
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import set_outputs, values_of, with_outputs
from edgesdk.converters.graph.nodes import dims, maker, name_of, operands
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.heads import KINDS
from edgesdk.converters.heads.kind import Found, Maps, Reading
from edgesdk.converters.inputs.pixels import source_tensor
from edgesdk.converters.rewrites.parts import Convolution, join_channels
from edgesdk.errors import ConversionError
from edgesdk.evaluation.agreement import decode_cells
from edgesdk.heads.rules import Rules
from edgesdk.system.arrays import Floats

_RESHAPING = {"Reshape", "Flatten", "Transpose"}
_WAY_OUT = (
    "edgesdk knows the heads of YOLOv5 to YOLO26, YOLOX, RT-DETR and RF-DETR. If this model ends in boxes and scores, "
    "state their form with --layout, such as --layout xyxy,scores. If it leaves the decoding of boxes to the caller, "
    "first add that to the model"
)
_NOT_DECODED = (
    "The model's output, of shape {}, is not decoded: it holds the raw values of a head, and no boxes. For a YOLOv5 or "
    "YOLOv7, convert the .pt file with --source, or export again with decoding (for YOLOv7, --grid). For another "
    "model, add the decoding to it so that it ends in boxes and scores, and state their form with --layout. "
    "If it is the coarse map of a semantic segmentation, pass --layout map,softmax or map,logits."
)

MapsByStride = dict[int, list[str]]


def recognise_head(model: ir.Model, form: PixelFormat) -> Found:
    """`form` is that of the pixels to try it on."""
    decoded = _decoded_output(model)
    output, (_, channels, *size) = name_of(decoded), dims(model.graph.inputs[0])
    boundaries = _find_boundaries(decoded, size)
    maps = [name for boundary in boundaries for names in boundary.values() for name in names]
    prototypes = [name_of(value) for value in model.graph.outputs[1:]]
    probe = source_tensor(probe_pixels((1, 3, *size)), channels, form)
    values = Reference(with_outputs(model, [output, *maps, *prototypes]))(probe)
    if not all(np.isfinite(value).all() for value in values.values()):
        raise ConversionError("The model's own output holds NaN or infinity. Its training probably diverged.")
    answer = values[output].reshape(1, *dims(decoded)[-2:])

    def excess(reading: Reading) -> float:
        outputs = {
            name: np.hstack([values[tensor][:, start:end] for tensor, start, end in parts])
            for name, parts in reading.channels.items()
        }
        ours = decode_cells(outputs, reading.head, Rules())
        return reading.reader.deviation([answer], ours, Rules()).excess

    readings = [
        reading for boundary in boundaries for reading in _readings(boundary, values, answer, size[0], *prototypes)
    ]
    for reading in readings:
        if excess(reading) <= 1 and len(dims(decoded)) == 3:
            family = functools.partial(KINDS[type(reading.head)].family, reading)
            return Found(_cut_at_head(model, reading), reading.head, reading.reader, family)
    if any(_is_raw(answer, [values[name] for names in each.values() for name in names]) for each in boundaries):
        raise ConversionError(_NOT_DECODED.format(dims(decoded)))
    if any(len(names) > 2 for names in boundaries[0].values()) and not readings:
        raise ConversionError(f"This head predicts more than boxes and classes, as a pose model does. {_WAY_OUT}.")
    raise ConversionError(f"No known decoding reproduces this model's output of shape {dims(decoded)}. {_WAY_OUT}.")


def _is_raw(answer: Floats, maps: Sequence[Floats]) -> bool:
    """Whether it holds only the values of these maps, or their sigmoids."""
    if sum(each.size for each in maps) != answer.size:
        return False
    raw, given = np.sort(np.concatenate(maps, axis=None)), np.sort(answer, axis=None)
    return any(np.allclose(given, form, atol=1e-4) for form in (raw, 0.5 + np.tanh(raw / 2) / 2))


def _cut_at_head(model: ir.Model, reading: Reading) -> ir.Model:
    result, new = model.clone(), Builder("head/")
    values, outputs = values_of(result), {}
    for name, spans in reading.channels.items():
        writer = values[spans[0][0]].producer()
        conv = Convolution.of(writer) if writer and spans[1:] and len({span[0] for span in spans}) == 1 else None
        if conv and conv.is_pointwise:  # a convolution of its own can be left out by a sparse head
            rows = np.concatenate([np.arange(start, end) for _, start, end in spans])
            outputs[name] = Convolution(conv.x, conv.weight[rows], conv.bias[rows]).build(new)
            continue
        parts = [
            values[tensor] if end - start == dims(values[tensor])[1] else new.Slice(values[tensor], [start], [end], [1])
            for tensor, start, end in spans
        ]
        outputs[name] = join_channels(new, parts)
    result.graph.extend(new.nodes)
    return set_outputs(result, outputs)


def _decoded_output(model: ir.Model) -> ir.Value:
    first, *others = model.graph.outputs
    if len(dims(first)) == 2 and dims(first)[0] == 1:
        raise ConversionError(
            f"This is a classifier, not a detector: its output has shape {dims(first)}. "
            "To name a detector's boxes with it, pass it as --classifier."
        )
    if len(dims(first)) > 3:
        raise ConversionError(_NOT_DECODED.format(dims(first)))
    if [len(dims(other)) for other in others] not in ([], [4]) or len(dims(first)) < 2 or not all(dims(first)):
        shapes = [dims(output) for output in model.graph.outputs]
        raise ConversionError(f"No known head has outputs of shapes {shapes}. {_WAY_OUT}.")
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


def _readings(
    names: MapsByStride, values: Mapping[str, Floats], decoded: Floats, input_height: int, prototypes: str = ""
) -> Iterator[Reading]:
    widths = {tuple(values[name].shape[1] for name in level) for level in names.values()}
    if len(widths) == 1:
        cells = sum(values[level[0]][0, 0].size for level in names.values())
        maps = Maps(names, widths.pop(), cells, values, prototypes, input_height)
        for kind in KINDS.values():
            yield from kind.readings(maps, decoded)
