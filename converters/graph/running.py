"""Running graphs in ONNX Runtime, by default exactly as they are written."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from edgesdk.converters.graph.models import serialize
from edgesdk.converters.graph.nodes import dims
from edgesdk.converters.graph.opset import IR_VERSION, OPSET
from edgesdk.errors import ConversionError, reported_as
from edgesdk.runtimes.onnxruntime import open_session
from edgesdk.system.arrays import Array

_VALUES_PER_STEP = 2**24


class Reference:
    """A whole model of one input."""

    def __init__(self, model: ir.Model, *, optimize: bool = False) -> None:
        with reported_as(ConversionError, "ONNX Runtime cannot load the graph"):
            self._session = open_session(serialize(model), optimize=optimize)

    def __call__(self, tensor: Array) -> Mapping[str, Array]:
        with reported_as(ConversionError, "ONNX Runtime cannot run the graph"):
            values = self._session.run(None, {self._session.get_inputs()[0].name: tensor})
        return {output.name: value for output, value in zip(self._session.get_outputs(), values, strict=True)}


class Fragment:
    """Some nodes, in order."""

    def __init__(self, nodes: Iterable[ir.Node], outputs: Sequence[ir.Value]) -> None:
        nodes = list(nodes)
        written = {value for node in nodes for value in node.outputs}
        read = dict.fromkeys(value for node in nodes for value in node.inputs if value and value not in written)
        self.inputs = [value for value in read if value.const_value is None]
        self.outputs = outputs
        constants = [value for value in read if value.const_value is not None]
        view = ir.GraphView(self.inputs, outputs, nodes=nodes, initializers=constants, opset_imports={"": OPSET})
        self._model = serialize(ir.Model(view, ir_version=IR_VERSION))  # type: ignore[arg-type]

    def __call__(self, known: dict[ir.Value, Array]) -> list[Array]:
        # A session keeps the memory of its run, so none outlives one.
        with reported_as(ConversionError, "ONNX Runtime cannot run a part of the graph"):
            session = open_session(self._model, optimize=False)
            return list(session.run(None, {value.name: known[value] for value in self.inputs}))


class Layerwise:
    """Every tensor of a model, with only a few of them in memory at a time."""

    def __init__(self, model: ir.Model) -> None:
        self._input = model.graph.inputs[0]
        groups: list[list[ir.Node]] = []
        size = _VALUES_PER_STEP
        for node in model.graph:
            if size >= _VALUES_PER_STEP:
                groups.append([])
                size = 0
            groups[-1].append(node)
            size += sum(math.prod(dims(value)) for value in node.outputs)
        self._steps = [Fragment(nodes, [v for node in nodes for v in node.outputs if v.name]) for nodes in groups]

    def __call__(self, tensor: Array) -> Iterator[tuple[ir.Value, Array]]:
        """Each value that a node writes, in the graph's order."""
        known = {self._input: tensor}
        for index, step in enumerate(self._steps):
            known.update(zip(step.outputs, step(known), strict=True))
            yield from ((value, known[value]) for value in step.outputs)
            needed = {value for later in self._steps[index + 1 :] for value in later.inputs}
            known = {value: array.copy() for value, array in known.items() if value in needed}
