"""A strict stand-in for TensorRT's Python module, which computes with ONNX Runtime. It proves our logic, not TensorRT.

It offers what any version does, under the real class names, and notes each use in `uses`.
test_bindings.py holds those against each version's real bindings.
"""

import collections
import contextlib
import math
import weakref
from types import SimpleNamespace

import numpy as np

from edgesdk.bundle.onnx_reader import read_onnx
from edgesdk.runtimes.onnxruntime import open_session
from tests.runtimes.tensorrt.driver_double import Work

_SEVERITIES = {"INTERNAL_ERROR": 0, "ERROR": 1, "WARNING": 2, "INFO": 3, "VERBOSE": 4}
_BITS = {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1}
_TYPES = {"tensor(uint8)": ("UINT8", "u1"), "tensor(int32)": ("INT32", "i4"), "tensor(float)": ("FLOAT", "f4")}
_LAYER_TYPES = {"Cast": "CAST", "QuantizeLinear": "QUANTIZE", "DequantizeLinear": "DEQUANTIZE"}


class Member(collections.namedtuple("Member", "enum name")):
    """Like a pybind11 enum's, it is no number until `int` makes it one."""

    def __int__(self):
        return (_SEVERITIES | _BITS)[self.name]


def type_name(value):
    if isinstance(value, Member):
        return value.enum.rpartition(".")[2]
    return "IHostMemory" if isinstance(value, bytearray) else type(value).__name__


class Noted:
    """Notes the use of each public member. What the double itself needs is private."""

    def __init__(self, trt, **members):
        vars(self).update(members, _trt=trt)

    def __getattribute__(self, name):
        value = object.__getattribute__(self, name)
        if name.startswith("_"):
            return value
        trt, owner = self._trt, type(self).__name__
        if not callable(value):
            trt._uses.add(("get", owner, name))
            return value

        def call(*arguments):
            result = None if name in trt._failing else value(*arguments)
            if name in trt._failing:
                trt._logger.log(Member("ILogger.Severity", "ERROR"), f"{name} was made to fail")
            trt._uses.add(("call", owner, name, tuple(map(type_name, arguments)), type_name(result)))
            return result

        return call

    def __setattr__(self, name, value):
        if not name.startswith("_"):
            self._trt._uses.add(("set", type(self).__name__, name))
        vars(self)[name] = value


class Enum:
    def __init__(self, trt, name):
        self._trt, self._name = trt, name

    def __getattr__(self, name):
        if name.startswith("SM") and name != "SM86":
            raise AttributeError(name)
        self._trt._uses.add(("get", self._name, name))
        return Member(self._name, name)


class TensorRtDouble:
    def __init__(self, driver, version="10.3.0"):
        self.__version__ = version
        self.__name__ = "tensorrt_rtx" if version.startswith("1.") else "tensorrt"
        self._driver, self._uses, self._objects = driver, set(), weakref.WeakSet()
        self._failing = set()
        """The methods that return None."""
        self._builds, self._compilations, self._logger = [], 0, None
        self._builds_model = lambda model: True
        self._capturable, self._while_building, self._tamper = True, lambda: None, lambda outputs: None
        for name in ["BuilderFlag", "NetworkDefinitionCreationFlag", "MemoryPoolType", "LayerType", "DataType"]:
            setattr(self, name, Enum(self, name))
        self.ComputeCapability = Enum(self, "ComputeCapability")
        callback = {"_trt": self, "__init__": lambda _: None}
        self.ILogger = type("ILogger", (Noted,), callback | {"Severity": Enum(self, "ILogger.Severity")})
        self.IProgressMonitor = type("IProgressMonitor", (Noted,), callback)

    def Builder(self, logger):
        return self._make(Builder, logger)

    def Runtime(self, logger):
        return self._make(Runtime, logger)

    def OnnxParser(self, network, logger):
        return self._make(OnnxParser, network, logger, _network=network, num_errors=0)

    def _make(self, kind, *arguments, **members):
        if kind.__name__ in self._failing:
            arguments[-1].log(Member("ILogger.Severity", "ERROR"), "CUDA initialization failure with error: 35")
            raise TypeError("pybind11::init(): factory function returned nullptr")
        self._driver.expect(self._driver.contexts, f"a {kind.__name__} made with no current GPU")
        self._driver.expect(self._logger in (None, arguments[-1]), "a second logger, which TensorRT would ignore")
        self._logger = arguments[-1]
        self._uses.add(("call", kind.__name__, "__init__", tuple(map(type_name, arguments)), "NoneType"))
        return kind(self, **members)

    def _module(self):
        return repr(self._driver.cards[self._driver.card]).encode()

    def _stamp(self):
        """What an engine or a cache is valid for."""
        return f"{self.__version__} {self._driver.cards[self._driver.card].name}\n".encode()


class Builder(Noted):
    def create_network(self, flags):
        return INetworkDefinition(self._trt, _flags=flags, _layers=[], num_layers=0)

    def create_builder_config(self):
        return IBuilderConfig(self._trt, _flags={"TF32"}, _timings=None, _target=None, _workspace=None)

    def build_serialized_network(self, network, config):
        trt, monitor = self._trt, vars(config).get("progress_monitor")
        trt._driver.wait_for_device("a build")
        trt._driver.expect(network._parser(), "the parser, which owns the weights, went before the build")
        if monitor:
            monitor.phase_start("Timing kernels", None, 2)
            monitor.step_complete("Timing kernels", 0)
        trt._while_building()
        if monitor:
            if not monitor.step_complete("Timing kernels", 1):
                return None
            monitor.phase_finish("Timing kernels")
        if not trt._builds_model(network._model):
            trt._logger.log(Member("ILogger.Severity", "ERROR"), "Could not find any implementation for a node")
            return None
        earlier = config._timings and config._timings._builds
        trt._builds.append(SimpleNamespace(network=network, config=config, earlier_timings=earlier))
        if config._timings:
            config._timings._builds += 1
        return bytearray(trt._stamp() + trt._module() + b"\n" + network._model)


class INetworkDefinition(Noted):
    def get_layer(self, index):
        return self._layers[index]


class ITensor(Noted):
    pass


class ILayer(Noted):
    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]

    def set_output_type(self, index, dtype):
        self._output_type = dtype


class ParserError(Noted):
    def node(self):
        return self._index

    def node_name(self):
        return self._node.name

    def node_operator(self):
        return self._node.kind

    def desc(self):
        return self._reason


class OnnxParser(Noted):
    def parse(self, model):
        network = self._network
        network._model, network._parser = model, weakref.ref(self)
        if not model:
            return self._refuse(-1, None, "Not an ONNX model")
        graph = read_onnx(model)
        for index, node in enumerate(graph.nodes):
            self._trt._logger.log(Member("ILogger.Severity", "VERBOSE"), f"Parsing node: {node.name} [{node.kind}]")
            if reason := _refusal(node, graph.constants, self._trt.__version__):
                return self._refuse(index, node, reason)
        if self._trt.__version__.startswith("8."):
            network._layers = _weakly_typed_layers(self._trt, model)
            vars(network)["num_layers"] = len(network._layers)
        return True

    def get_error(self, index):
        return [self._error][index]

    def _refuse(self, index, node, reason):
        self._error, vars(self)["num_errors"] = ParserError(self._trt, _index=index, _node=node, _reason=reason), 1
        return False


def _refusal(node, constants, version):
    """What the parser refuses, by NVIDIA's documentation and by reports of its messages."""
    if node.kind in ("NoSuchOperator", "NonMaxSuppression"):
        return "No importer is registered"
    if node.kind == "TopK" and constants[node.inputs[1]].item() > 3840:
        return "K is over 3840"
    if not node.kind.endswith("uantizeLinear"):
        return None
    given, scale, zero = (constants.get(name) for name in node.inputs)
    if zero.dtype != np.int8 or zero.any():
        return "Only symmetric INT8 with a zero point of 0 is supported"
    if scale.dtype != np.float32 or (scale <= 0).any():
        return "Scales must be positive, and at opset 17 FP32"
    if version.startswith("8.") and node.kind == "DequantizeLinear" and given is not None:
        return "Only activation types are allowed as input to this layer"
    return None


def _weakly_typed_layers(trt, model):
    """A layer a node. The hard case for us: only a cast's output says that it is FP16."""
    import onnx

    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(model)).graph
    kinds = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    cast = {node.output[0] for node in graph.node if node.op_type == "Cast"}

    def tensor(name):
        half = "HALF" if name in cast else "FLOAT"
        dtype = {1: "FLOAT", 2: "UINT8", 9: "BOOL", 10: half}.get(kinds.get(name), "INT32")
        return ITensor(trt, name=name, dtype=Member("DataType", dtype)) if name in kinds else None

    return [
        ILayer(
            trt,
            _node=node,
            _computes_in=kinds.get(node.input[0]) if node.input else None,
            _inputs=list(map(tensor, node.input)),
            _outputs=list(map(tensor, node.output)),
            num_inputs=len(node.input),
            num_outputs=len(node.output),
            type=Member("LayerType", _LAYER_TYPES.get(node.op_type, "ELEMENTWISE")),
        )
        for node in graph.node
    ]


class ITimingCache(Noted):
    def serialize(self):
        return bytearray(self._trt._stamp() + b"." * self._builds)


class IBuilderConfig(Noted):
    def set_flag(self, flag):
        self._flags.add(flag.name)

    def clear_flag(self, flag):
        self._flags.discard(flag.name)

    def set_memory_pool_limit(self, pool, size):
        self._workspace = size

    def set_compute_capability(self, capability, index):
        self._target = capability.name
        return index < vars(self).get("num_compute_capabilities", 0)

    def create_timing_cache(self, saved):
        valid = not saved or saved.startswith(self._trt._stamp())
        return ITimingCache(self._trt, _valid=valid, _builds=len(saved.partition(b"\n")[2]))

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache if cache._valid else None
        return cache._valid


class OnDevice(Noted):
    """Must be destroyed with its GPU current, and after whatever was made from it."""

    def __init__(self, trt, parent=None, **members):
        super().__init__(trt, _card=trt._driver.card, _children=weakref.WeakSet(), **members)
        trt._driver.wait_for_device(f"making a {type(self).__name__}")
        trt._objects.add(self)
        if parent is not None:
            parent._children.add(self)

    def __del__(self):
        driver, name = self._trt._driver, type(self).__name__
        with contextlib.suppress(AssertionError):  # it stays in the violations
            driver.expect(driver.contexts[-1:] == [self._card], f"a {name} destroyed without its GPU current")
            driver.expect(not self._children, f"a {name} destroyed before what was made from it")
            driver.expect(id(self) not in [work.owner for work in driver.work_in_flight()], f"a busy {name} destroyed")
            driver.wait_for_device(f"destroying a {name}")


class Runtime(OnDevice):
    def deserialize_cuda_engine(self, plan):
        trt = self._trt
        if not plan.startswith(trt._stamp()):
            trt._logger.log(Member("ILogger.Severity", "ERROR"), "The engine is of another version or GPU")
            return None
        module, _, model = plan.removeprefix(trt._stamp()).partition(b"\n")
        if module != trt._module():
            trt._logger.log(
                Member("ILogger.Severity", "WARNING"), "Using an engine plan file across different models of devices"
            )
        session = open_session(model, threads=1)
        tensors = {each.name: each for each in (*session.get_inputs(), *session.get_outputs())}
        return ICudaEngine(trt, self, _session=session, _tensors=tensors, num_io_tensors=len(tensors))


class Dims(tuple):
    pass


class ICudaEngine(OnDevice):
    def get_tensor_name(self, index):
        return sorted(self._tensors)[index]  # in no order that the graph gave

    def get_tensor_shape(self, name):
        return Dims(self._tensors[name].shape)

    def get_tensor_dtype(self, name):
        return Member("DataType", _TYPES[self._tensors[name].type][0])

    def create_runtime_config(self):
        return IRuntimeConfig(self._trt, self, _cache=lambda: None)

    def create_execution_context(self, config=None):
        context = IExecutionContext(self._trt, self, _session=self._session, _tensors=self._tensors, _regions={})
        if config is not None:
            cache = config._cache()
            self._trt._driver.expect(cache, "a context made without a live runtime cache")
            cache._children.add(context)
            self._trt._compilations += not cache._filled
            cache._filled = True
        return context


class IRuntimeConfig(OnDevice):
    def create_runtime_cache(self):
        return IRuntimeCache(self._trt, _filled=False)

    def set_runtime_cache(self, cache):
        self._cache = weakref.ref(cache)
        return True


class IRuntimeCache(OnDevice):
    def serialize(self):
        return bytearray(self._trt._stamp() if self._filled else b"")

    def deserialize(self, saved):
        self._filled = saved == self._trt._stamp()
        return self._filled


class IExecutionContext(OnDevice):
    _stream = None

    def set_tensor_address(self, name, address):
        driver, tensor = self._trt._driver, self._tensors[name]
        driver.expect(address % 256 == 0, f"the address of {name} is not aligned")
        size = math.prod(tensor.shape) * np.dtype(_TYPES[tensor.type][1]).itemsize
        region = driver.region("device", address, size)
        overlapping = [other for other in self._regions.values() if np.shares_memory(other.bytes, region.bytes)]
        driver.expect(not overlapping, f"the buffer of {name} overlaps another")
        self._regions[name] = region
        return True

    def execute_async_v3(self, stream):
        trt, session, regions = self._trt, self._session, self._regions
        driver = trt._driver
        driver.expect(regions.keys() == self._tensors.keys(), "a tensor has no address")
        driver.expect(driver.card == self._card, "a context run on another GPU")
        driver.expect(self._stream in (None, stream), "one context on two streams")
        if self._stream is None:
            driver.wait_for_device("the first enqueue of a context")
        if driver.is_capturing(stream) and not trt._capturable:
            driver.invalidate_capture(stream)
            return False
        self._stream = stream
        entry, *names = self._tensors
        pixels = regions[entry].bytes.view(_TYPES[self._tensors[entry].type][1]).reshape(self._tensors[entry].shape)

        def run():
            outputs = dict(zip(names, session.run(names, {entry: pixels}), strict=True))
            trt._tamper(outputs)
            for name, values in outputs.items():
                regions[name].bytes[...] = values.reshape(-1).view("u1")

        driver.enqueue(stream, Work([regions[entry]], [regions[name] for name in names], run, id(self)))
        return True
