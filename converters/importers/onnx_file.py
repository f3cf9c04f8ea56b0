"""An ONNX file that a YOLO framework exported."""

import ast
import functools
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveInitializersFromInputsPass

from edgesdk.converters.graph.nodes import dims, name_of
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.importers.families import Family
from edgesdk.converters.importers.source import Facts, SourceModel, class_names, long_side
from edgesdk.errors import ConversionError, reported_as
from edgesdk.system.arrays import Floats


class OnnxFile(SourceModel):
    def __init__(self, path: Path) -> None:
        with reported_as(ConversionError, f"Cannot read {path} as ONNX (any external data must lie beside it)"):
            self._model = ir.from_proto(onnx.load(path, format="protobuf"))
        graph = self._model.graph
        RemoveInitializersFromInputsPass()(self._model)  # old exporters list every weight as an input too
        # Recorded shapes hold for the size that was traced, even where the axes are dynamic.
        for value in (value for node in graph for value in node.outputs):
            value.shape = ir.Shape([None] * len(dims(value))) if value.is_graph_output() else None
        self._metadata = self._model.metadata_props
        _check_operators(graph, path)
        batch, channels, height, width = _input_shape(graph, path)
        stride = self._recorded("stride")
        self.facts = Facts(
            family=self._family(),
            names=class_names(self._recorded("names")),
            imgsz=max(width, height) if width and height else long_side(self._recorded("imgsz")),
            stride=stride if isinstance(stride, int) else None,
            task=self._metadata.get("task", ""),
            fixed_batch=bool(batch),
            channels=channels or 3,
            fixed_size=(width, height) if width and height else None,
        )

    def export(self, width: int, height: int, batch: int = 1) -> ir.Model:
        model = self._model.clone()
        model.graph.inputs[0].shape = ir.Shape((batch, self.facts.channels, height, width))
        return model

    def run(self, tensor: Floats) -> Floats:
        return self._reference(tensor)[name_of(self._model.graph.outputs[0])]

    @functools.cached_property
    def _reference(self) -> Reference:
        return Reference(self._model)

    def _recorded(self, key: str) -> object:
        try:
            return ast.literal_eval(self._metadata.get(key, "None"))
        except (SyntaxError, ValueError):
            return None

    def _family(self) -> Family | None:
        if self._metadata.get("author") == "Ultralytics":
            return "ultralytics"
        return "yolov5" if {"stride", "names"} <= self._metadata.keys() else None


def _check_operators(graph: ir.Graph, path: Path) -> None:
    for operator in dict.fromkeys(node.op_type for node in graph):
        if "QuantizeLinear" in operator or operator.endswith("Integer") or operator.startswith("QLinear"):
            raise ConversionError(
                f"{path} is already quantised (it holds {operator}), so there is no float model to verify against. "
                "Convert the float ONNX file or the checkpoint that it came from."
            )
        if operator == "NonMaxSuppression" or "NMS" in operator:
            raise ConversionError(
                f"{path} has NMS built in ({operator}), with its thresholds fixed. Export it again without NMS "
                "(Ultralytics: leave out nms=True; YOLOv7: --grid without --end2end), or convert the .pt file."
            )


def _input_shape(graph: ir.Graph, path: Path) -> tuple[int, ...]:
    shapes = [dims(value) for value in graph.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] not in (0, 1, 3) or not graph.outputs:
        raise ConversionError(f"{path} takes inputs of shapes {shapes}, not one image of 1x3xHxW.")
    if shapes[0][0] > 1:
        raise ConversionError(f"{path} is fixed to batches of {shapes[0][0]}. Export it again with a batch of 1.")
    element = graph.inputs[0].dtype
    if element != ir.DataType.FLOAT:
        raise ConversionError(
            f"{path} takes {element} input. Export it again in FP32 (without half): "
            "edgesdk lowers the precision itself, and checks the result."
        )
    return shapes[0]
