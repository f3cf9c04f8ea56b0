"""Small ONNX graphs, built by hand or at random, and run on the native back end beside ONNX Runtime."""

import contextlib
import os
from unittest import mock

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgesdk import _engine
from edgesdk.converters.graph.models import parse, serialize, values_of, with_outputs
from edgesdk.converters.graph.nodes import dims
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.packing import describe_graph
from edgesdk.runtimes import open_runtime

ISAS = [name for name, *_ in _engine.instruction_sets()]
ACTIVATIONS = (
    "Identity",
    "SiLU",
    "LeakyRelu",
    "Relu",
    "Relu6",
    "Sigmoid",
    "HardSwish",
    "Erf",
    "Mish",
    "Tanh",
    "HardSigmoid",
)
FLOAT_ISAS = [name for name in ISAS if not name.endswith(("vnni", "dot"))]


class Builder:
    def __init__(self, shape, dtype=np.float32, seed=0):
        self.random = np.random.default_rng(seed)
        self.tensor = (
            self.random.integers(0, 256, shape, dtype) if dtype == np.uint8 else self.random.normal(size=shape)
        ).astype(dtype)
        entry = helper.make_tensor_value_info("input", helper.np_dtype_to_tensor_dtype(self.tensor.dtype), shape)
        graph = helper.make_graph([], "test", [entry], [])
        self._model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        self.input = self.add("Cast", "input", to=onnx.TensorProto.FLOAT) if dtype == np.uint8 else "input"

    def add(self, operator, *inputs, outputs=1, **attributes):
        """An input that is not a name becomes a constant."""
        graph = self._model.graph
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        results = [f"{operator}{len(graph.node)}.{index}" for index in range(outputs)]
        graph.node.append(helper.make_node(operator, names, results, **attributes))
        return results if outputs > 1 else results[0]

    def _constant(self, values):
        values, initializers = np.asarray(values), self._model.graph.initializer
        if values.itemsize > 1:
            values = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        initializers.append(numpy_helper.from_array(values, f"constant{len(initializers)}"))
        return initializers[-1].name

    def shape(self, name):
        return dims(values_of(parse(self._model))[name])

    def conv(self, source, channels, kernel=(1, 1), group=1, bias=True, **options):
        shape = (channels, self.shape(source)[1] // group, *kernel)
        weights = self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        options.setdefault("pads", [side // 2 for side in kernel] * 2)
        biases = [self.random.normal(size=channels)]
        return self.add("Conv", source, weights, *(biases if bias else []), group=group, **options)

    def activate(self, source, kind):
        if kind == "Relu6":
            return self.add("Clip", source, 0.0, 6.0)
        if kind == "Mish":
            return self.add("Mul", source, self.add("Tanh", self.add("Softplus", source)))
        return self.add("Mul", source, self.add("Sigmoid", source)) if kind == "SiLU" else self.add(kind, source)

    def model(self, *outputs):
        return with_outputs(parse(self._model), list(dict.fromkeys(outputs)))


def compiled(model, tensor, isa=ISAS[-1], threads=2):
    graph = describe_graph("test", "fp32", model)
    with mock.patch.dict(os.environ, EDGESDK_NATIVE_LEVEL=isa):
        runtime = open_runtime("native", threads=threads)
    return contextlib.closing(runtime.compile(graph, serialize(model)))


def run_native(model, tensor, isa=ISAS[-1], threads=2):
    with compiled(model, tensor, isa, threads) as network, network.slot() as slot:
        # What an earlier frame leaves in the arena must not reach the next.
        slot.input[...] = np.nan if tensor.dtype == np.float32 else 255
        slot.run()
        slot.input[...] = tensor
        return {name: values.copy() for name, values in slot.run().items()}


def check(model, tensor, threads=2):
    """Holds every instruction set to ONNX Runtime, and returns their outputs."""
    expected = Reference(model)(tensor)
    results = {isa: run_native(model, tensor, isa, threads) for isa in FLOAT_ISAS}
    for isa, actual in results.items():
        for name, wanted in expected.items():
            limit = 2e-5 * max(np.abs(wanted).max(), 1)
            np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=limit, err_msg=f"{name} on {isa}")
    return results
