"""True half precision on a CPU, whose runtimes compute FP16 graphs in FP32 and round only at the end."""

import numpy as np
import onnx_ir as ir

from edgesdk.converters.fp16.lowering import FLOAT, HALF
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import tidy, values_of
from edgesdk.converters.graph.nodes import RESHAPING, constant, name_of

# These write only values that they read.
_EXACT = RESHAPING | {"Concat", "Split", "Slice", "Gather", "MaxPool", "ReduceMax", "Relu"}


def with_true_rounding(model: ir.Model) -> ir.Model:
    """An FP32 graph that rounds to FP16 every tensor that is FP16 in this one. Sums inside an operator stay FP32."""
    result = model.clone()
    for value in [value for value in values_of(result).values() if value.dtype == HALF]:
        value.type, name, node = ir.TensorType(FLOAT), name_of(value), value.producer()
        if (array := constant(value)) is not None:
            value.const_value = ir.tensor(array.astype(np.float32), name=name)
        elif node is not None and node.op_type not in _EXACT:
            if node.op_type == "Cast":
                node.attributes["to"] = ir.AttrInt64("to", FLOAT)
            new, readers = Builder(f"{node.name or name}.rounding{value.index()}."), value.uses()
            rounded = new.Cast(new.Cast(value, to=HALF), to=FLOAT)
            value.name, rounded.name = f"{name}/exact", name
            for reader, position in readers:
                reader.replace_input_with(position, rounded)
            result.graph.insert_after(node, new.nodes)
    return tidy(result)
