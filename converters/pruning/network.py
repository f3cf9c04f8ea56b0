"""A graph as a torch module, whose convolutions can be trained and written back."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from edgesdk.converters.graph.models import tidy
from edgesdk.converters.graph.nodes import constant, dims, layer, maker, name_of, operands, optional_constant, source
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.pruning.layers import is_layer, layer_name, set_constant
from edgesdk.converters.pruning.operators import BATCHED, OPERATORS
from edgesdk.errors import UnsupportedGraphError

Outputs = dict[str, Tensor]
_TOLERANCE = 1e-2


class Layer(nn.Module):
    def __init__(self, node: ir.Node) -> None:
        super().__init__()
        self.node, self.name = node, layer_name(node)
        bias = optional_constant(node, 2)
        self.weight = nn.Parameter(torch.tensor(constant(node.inputs[1])))
        self.bias = nn.Parameter(torch.zeros(dims(node.outputs[0])[1]) if bias is None else torch.tensor(bias))

    def forward(self, x: Tensor) -> Tensor:
        result = OPERATORS[self.node.op_type](self.node, x, self.weight, self.bias)
        assert isinstance(result, Tensor)
        return result


class Network(nn.Module):
    """The graph is for one frame. Here the first axis of every value holds that axis for each frame in turn."""

    def __init__(self, model: ir.Model, device: torch.device) -> None:
        super().__init__()
        self.model, self.device = model, device
        for node in model.graph:
            if node.op_type not in OPERATORS:
                raise UnsupportedGraphError(f"Layer {layer(node)} uses {node.op_type}, which pruning cannot run.")
        self.layers = {node: Layer(node) for node in model.graph if is_layer(node)}
        self._trained = nn.ModuleList(self.layers.values()).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._constants = {
            value: torch.tensor(array, device=device)
            for node in model.graph
            if node not in self.layers
            for value in node.inputs
            if (array := constant(value)) is not None
        }
        self._silus = {node: gate for node in model.graph if (gate := _gate_of_silu(node))}
        gates = set(self._silus.values())
        self._nodes = [node for node in model.graph if node not in gates]
        self._last_readers = {value: node for node in self._nodes for value in operands(node)}
        self._batched = set(filter(_takes_batches, model.graph))

    def forward(self, pixels: Tensor, like: Outputs | None = None) -> Outputs:
        """With the outputs of another network as `like`, a TopK picks the rows that it picked there."""
        outputs = {name: picks for name, picks in (like or {}).items() if not picks.is_floating_point()}
        for _ in self.walk(pixels, outputs):
            pass
        return outputs

    def walk(
        self, pixels: Tensor, outputs: Outputs, before: Callable[[Layer, Tensor], None] = lambda *_: None
    ) -> Iterator[tuple[Layer, Tensor, Tensor]]:
        """Yields each layer with its input and its result, and fills `outputs`."""
        values = {self.model.graph.inputs[0]: pixels.contiguous(memory_format=torch.channels_last)}
        for node in self._nodes:
            results: Sequence[Tensor]
            if own := self.layers.get(node):
                x = values[source(node)][:]  # a view, whose gradient is this layer's share alone
                before(own, x)
                results = [own(x)]
                yield own, x, results[0]
            elif node in self._silus:
                results = [nn.functional.silu(values[source(self._silus[node])])]
            else:
                results = self._run(node, values, len(pixels))
            if node.op_type == "TopK":
                results = [results[0], outputs.setdefault(name_of(node.outputs[1]), results[1])]
            values.update(zip(node.outputs, results, strict=True))
            outputs.update({name_of(value): values[value] for value in node.outputs if value.is_graph_output()})
            for value in operands(node):
                if self._last_readers[value] is node:
                    values.pop(value, None)

    def _run(self, node: ir.Node, values: dict[ir.Value, Tensor], frames: int) -> Sequence[Tensor]:
        def run(*given: Tensor) -> tuple[Tensor, ...]:
            known = dict(zip(operands(node), given, strict=True))
            inputs = (value and known.get(value, self._constants.get(value)) for value in node.inputs)
            results = OPERATORS[node.op_type](node, *inputs)
            return (results,) if isinstance(results, Tensor) else tuple(results)

        if node in self._batched:
            return run(*(values[value] for value in operands(node)))
        results = torch.vmap(run)(*(values[value].reshape(frames, *dims(value)) for value in operands(node)))
        return [result.flatten(0, 1) if result.ndim > 1 else result for result in results]

    def activation(self, own: Layer) -> Callable[[Tensor], Any] | None:
        """The function that alone reads the layer's result, if its slope is never much over one."""
        result = own.node.outputs[0]
        readers = [node for node in result.consumers() if node not in self._silus.values()]
        if len(readers) != 1 or result.is_graph_output():
            return None
        if readers[0] in self._silus:
            return nn.functional.silu
        kind = readers[0].op_type
        return functools.partial(OPERATORS[kind], readers[0]) if kind in ("Relu", "LeakyRelu") else None

    def to_model(self) -> ir.Model:
        """A copy of the graph, with the weights as they are now."""
        model = self.model.clone()
        for old, new in zip(self.model.graph, model.graph, strict=True):
            if own := self.layers.get(old):
                for position, weights in enumerate((own.weight, own.bias), 1):
                    set_constant(new, position, weights.detach().cpu().numpy().copy(order="C"))
        return tidy(model)

    def check(self, pixels: Tensor) -> None:
        """Raises unless it computes for this frame what ONNX Runtime does."""
        expected = Reference(self.model, optimize=True)(pixels.cpu().numpy().astype(np.uint8))
        try:
            with torch.no_grad():
                actual = self(pixels)
        except (RuntimeError, TypeError, ValueError) as error:
            raise UnsupportedGraphError(f"torch cannot run this graph: {error}") from error
        for name, wanted in expected.items():
            # Sorted, because rounding may change the order of a DETR's rows.
            found, wanted = np.sort(actual[name].cpu().numpy(), axis=None), np.sort(wanted, axis=None)
            if found.shape != wanted.shape or not np.abs(found - wanted).mean() <= _TOLERANCE * np.abs(wanted).mean():
                raise UnsupportedGraphError(f"In torch, this graph gives another result for its output {name}.")

    @property
    def largest_map(self) -> int:
        """The values in it, for one frame."""
        return max(math.prod(dims(value)) for node in self.model.graph for value in node.outputs)


def _gate_of_silu(node: ir.Node) -> ir.Node | None:
    """The Sigmoid of x * Sigmoid(x). As one step, it trains in much less time."""
    gate = maker(node.inputs[-1], "Sigmoid") if node.op_type == "Mul" else None
    if gate is None or gate.inputs[0] is not node.inputs[0] or gate.outputs[0].is_graph_output():
        return None
    return gate if len(gate.outputs[0].uses()) == 1 else None


def _takes_batches(node: ir.Node) -> bool:
    shapes = [dims(value) for value in (*operands(node), *node.outputs)]
    has_fixed_part = node.op_type == "Concat" and len(operands(node)) < len(node.inputs)
    has_computed_weights = node.op_type in ("Conv", "ConvTranspose") and operands(node) != [node.inputs[0]]
    is_on_maps = all(len(shape) == 4 and shape[0] == 1 for shape in shapes)
    return node.op_type in BATCHED and is_on_maps and not has_fixed_part and not has_computed_weights
