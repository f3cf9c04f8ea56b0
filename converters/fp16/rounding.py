"""True half precision on a CPU, whose runtimes compute FP16 graphs in FP32 and round only at the end."""

import math

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.halves import FLOAT, HALF
from edgesdk.converters.graph.models import tidy, values_of
from edgesdk.converters.graph.nodes import RESHAPING, constant, dims, name_of, source

# These write only values that they read.
_EXACT = RESHAPING | {"Concat", "Split", "Slice", "Gather", "MaxPool", "ReduceMax", "Relu"}
# A tensor core adds this many terms exactly, and then rounds the running sum.
_TERMS_AT_ONCE = 16
# The root mean square of the relative error of one rounding to FP16.
_ROUNDING_ERROR = 2.1e-4


def with_true_rounding(model: ir.Model, *, half_sums: bool = False) -> ir.Model:
    """An FP32 graph that rounds to FP16 every tensor that is FP16 in this one.

    With `half_sums`, each convolution and matrix product also gets the error of adding its terms in FP16.
    """
    result = model.clone()
    for value in [value for value in values_of(result).values() if value.dtype == HALF]:
        value.type, name, node = ir.TensorType(FLOAT), name_of(value), value.producer()
        if (array := constant(value)) is not None:
            value.const_value = ir.tensor(array.astype(np.float32), name=name)
        elif node is not None and node.op_type not in _EXACT:
            if node.op_type == "Cast":
                node.attributes["to"] = ir.AttrInt64("to", FLOAT)
            new, readers = Builder(f"{node.name or name}.rounding{value.index()}."), value.uses()
            is_sum = half_sums and node.op_type in ("Conv", "MatMul")
            rounded = new.Cast(new.Cast(_with_error_of_sum(new, node) if is_sum else value, to=HALF), to=FLOAT)
            value.name, rounded.name = f"{name}/exact", name
            rounded.type, rounded.shape = ir.TensorType(FLOAT), value.shape
            for reader, position in readers:
                reader.replace_input_with(position, rounded)
            result.graph.insert_after(node, new.nodes)
    return tidy(result)


def _with_error_of_sum(new: Builder, node: ir.Node) -> ir.Value:
    """Noise of the size that the roundings of a running sum add up to. It is large where large terms cancel."""
    result, left, right = node.outputs[0], source(node), source(node, 1)
    terms = math.prod(dims(right)[1:]) if node.op_type == "Conv" else dims(right)[-2:][0]
    squared_terms = new.like(node, new.Mul(left, left), new.Mul(right, right))
    running_sum = new.Sqrt(new.Add(squared_terms, new.Mul(result, result)))
    # It depends on the value alone, so that a conversion can be repeated. Its root mean square is that of a sine.
    noise = new.Sin(new.Div(result, new.Add(new.Mul(running_sum, 1e-3), 1e-30)))
    return new.Add(result, new.Mul(new.Mul(noise, running_sum), _ROUNDING_ERROR * math.sqrt(terms // _TERMS_AT_ONCE)))
