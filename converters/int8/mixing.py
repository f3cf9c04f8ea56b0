"""A calibrated graph with only some of its convolutions in INT8."""

from collections.abc import Collection

import onnx_ir as ir

from edgesdk.converters.graph.builder import new_constant
from edgesdk.converters.graph.models import tidy
from edgesdk.converters.graph.nodes import constant, maker, name_of, operands, source

# Integers pass through these on their way to a convolution.
_CARRIERS = {"Add", "Concat", "MaxPool", "Reshape", "Resize", "Slice", "SpaceToDepth", "Split", "Transpose"}


class Calibrated:
    """Layers are convolutions, known by the name of their output."""

    def __init__(self, original: ir.Model, quantised: ir.Model) -> None:
        self.original, self._quantised = original, quantised
        self.float_nodes = {name_of(node.outputs[0]): node for node in original.graph}
        convolutions = (node for node in quantised.graph if node.op_type == "Conv")
        self.layers = [name_of(node.outputs[0]) for node in convolutions if source(node, 1).producer()]

    def with_int8(self, layers: Collection[str]) -> ir.Model:
        """Everything else is float: other layers get their weights back, and unneeded roundings go."""
        model = self._quantised.clone()
        nodes = {name_of(node.outputs[0]): node for node in model.graph}
        for layer in self.layers:
            for position, weights in enumerate(() if layer in layers else self.float_nodes[layer].inputs[1:], 1):
                if (array := constant(weights)) is not None:
                    nodes[layer].replace_input_with(position, new_constant(array, f"{layer}/float{position}"))

        pairs, needed, pending = roundings(model), set(), [source(nodes[layer]) for layer in layers]
        while pending:
            if (value := pending.pop()) not in needed:
                needed.add(value)
                if value in pairs:
                    pending.append(source(pairs[value][0]))
                elif carrier := maker(value, *_CARRIERS):
                    pending += operands(carrier)
        for output, (quantise, _) in pairs.items():
            if output not in needed and not output.is_graph_output():
                output.replace_all_uses_with(source(quantise))
        return tidy(model)


def roundings(model: ir.Model) -> dict[ir.Value, tuple[ir.Node, ir.Node]]:
    """Each Q/DQ pair on an activation, by its output."""
    return {
        node.outputs[0]: (quantise, node)
        for node in model.graph
        if node.op_type == "DequantizeLinear" and (quantise := source(node).producer())
    }
