"""One request on the GPU, with a context, a stream and buffers of its own."""

from collections.abc import Iterable

from edgesdk.bundle.manifest import Graph
from edgesdk.errors import InferenceError, reported_as
from edgesdk.runtimes.base import LazyOutputs, Outputs, Slot
from edgesdk.runtimes.tensorrt.engine import Context, Engine
from edgesdk.runtimes.tensorrt.gpu import Gpu, Resources
from edgesdk.runtimes.tensorrt.memory import Block
from edgesdk.runtimes.tensorrt.stream import Stream

_FAILURE = "The GPU failed"


class TensorRtSlot(Slot):
    def __init__(self, gpu: Gpu, engine: Engine, graph: Graph, captures: bool = True) -> None:
        self._gpu, self._graph = gpu, graph
        self._resources = Resources(gpu)
        dense = [output.name for output in graph.outputs]
        extras = [name for name in engine.specs if name not in (graph.input.name, *dense)]
        with self._resources.acquiring() as cleanup:

            def block(names: Iterable[str], mapped: bool) -> Block:
                return Block(gpu, {name: engine.specs[name] for name in names}, mapped, cleanup)

            self._pixels = block([graph.input.name], gpu.integrated)
            self._results = block(extras or dense, gpu.integrated)
            # Never mapped: the extras are computed from these, and a Jetson's GPU does not cache mapped memory.
            self._on_demand = block(dense, mapped=False) if extras else None
            blocks = filter(None, (self._pixels, self._results, self._on_demand))
            self._context = Context(engine, {k: v for each in blocks for k, v in each.addresses.items()}, cleanup)
            self.stream = Stream(gpu, cleanup, captures)  # last, so that it is drained before anything is freed
        self.input = self._pixels.arrays[graph.input.name]

    def run(self) -> Outputs:
        with reported_as(InferenceError, _FAILURE), self._gpu.current():
            self.stream.launch(self._enqueue)
            self.stream.synchronize()
        if self._on_demand is None:
            return self._results.arrays
        return LazyOutputs(self._graph, dict(self._results.arrays), self._fetch)

    def close(self) -> None:
        self._resources.free()
        self._on_demand = None
        vars(self).pop("input", None)

    def _enqueue(self, stream: int) -> None:
        self._pixels.upload(stream)
        self._context.enqueue(stream)
        self._results.download(stream)

    def _fetch(self) -> Outputs:
        if self._on_demand is None:
            raise InferenceError("These outputs are gone: their detector is closed.")
        with reported_as(InferenceError, _FAILURE), self._gpu.current():
            self._on_demand.download(self.stream.handle)
            self.stream.synchronize()
        return self._on_demand.arrays
