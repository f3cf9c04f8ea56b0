"""Small graphs that the builder must take, or refuse."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

_HEADER = '<ir_version: 8, opset_import: ["": 17]> graph (uint8[1,3,32,32] pixels) => (float[1,8,32,32] out)'


def _model(body, **constants):
    model = onnx.parser.parse_model(f"{_HEADER} {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    for node in model.graph.node:
        node.name = f"/model.7/{node.output[0]}"
    return model.SerializeToString()


_WEIGHTS = np.linspace(-1, 1, 24, dtype="f4").reshape(8, 3, 1, 1)

UNKNOWN_OPERATOR = _model("x = Cast<to=1>(pixels)  odd = NoSuchOperator(x)  out = Conv(odd, w)", w=_WEIGHTS)

FP32_ISLAND = _model(
    """x = Cast<to=10>(pixels)  conv = Conv(x, w)  relu = Relu(conv)
    up = Cast<to=1>(relu)  square = Mul(up, up)  bright = Greater(square, up)  root = Sqrt(square)
    chosen = Where(bright, root, up)
    down = Cast<to=10>(chosen)  gate = Sigmoid(down)  out = Cast<to=1>(gate)""",
    w=_WEIGHTS.astype("f2"),
)


def _quantised(ending):
    return _model(
        """x = Cast<to=1>(pixels)  q = QuantizeLinear(x, scale, zero)  dq = DequantizeLinear(q, scale, zero)
        wq = QuantizeLinear<axis=0>(w, scales, zeros)  wdq = DequantizeLinear<axis=0>(wq, scales, zeros)
        conv = Conv(dq, wdq)  relu = Relu(conv) """
        + ending,
        w=_WEIGHTS,
        scale=np.array(2, "f4"),
        zero=np.array(0, "i1"),
        scales=np.full(8, 1 / 127, "f4"),
        zeros=np.zeros(8, "i1"),
    )


INT8 = _quantised("out = Sigmoid(relu)")
INT8_WITH_FP16 = _quantised("down = Cast<to=10>(relu)  gate = Sigmoid(down)  out = Cast<to=1>(gate)")
