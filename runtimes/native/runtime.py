"""The native back end, as the runtime contract sees it."""

import copy
import importlib.util
import io
import itertools
import math
import os
import weakref
from typing import cast

import numpy as np
from numpy.typing import NDArray

from edgesdk._version import __version__
from edgesdk.bundle import Bundle
from edgesdk.errors import BackendError, OptionError, UnsupportedGraphError
from edgesdk.machine import physical_cores
from edgesdk.manifest import Graph, Precision
from edgesdk.runtimes.base import BlockingSlot, Executable, Outputs, Runtime, Slot
from edgesdk.runtimes.cache import CacheEntry
from edgesdk.runtimes.native.program import FLOAT_BYTES, REVISION, Level, Program, aligned_floats

try:
    from edgesdk import _network
except ImportError as error:
    raise BackendError("The native back end was not built: it needs Linux on x86-64, and GCC or Clang.") from error

LEVEL_VARIABLE = "EDGESDK_NATIVE_LEVEL"
_MOST_THREADS = 64
# Beyond this, the steps of a detector are too small to share out.
_MOST_THREADS_UNASKED = 16
# Each stream holds its own activations.
_MOST_STREAMS = 8


class Crews:
    """The helper threads of each stream. They end with the last executable that holds them."""

    def __init__(self, streams: int, threads: int) -> None:
        self.threads = threads
        self.in_turn = itertools.cycle([_network.new_crew(threads) for _ in range(streams)])


class NativeSlot(BlockingSlot):
    def __init__(self, graph: Graph, program: Program, level: Level, crews: Crews) -> None:
        super().__init__()
        layout = program.layout
        arena = aligned_floats(layout.arena_size)
        self._call = (
            _network.new_job(layout.steps, arena, program.constants, level.name, crews.threads),
            next(crews.in_turn),
        )
        self.input = np.ndarray(graph.input.shape, graph.input_type, arena[layout.input_offset :])
        self._outputs: Outputs = {
            output.name: np.ndarray(output.shape, np.float32, arena[layout.output_offsets[output.name] :])
            for output in graph.outputs
        }

    def run(self) -> Outputs:
        _network.run(*self._call)
        return self._outputs

    def time_steps(self) -> NDArray[np.float64]:
        """Run, and give the seconds of each step."""
        return np.frombuffer(_network.run(*self._call, True))

    def close(self) -> None:
        super().close()
        vars(self).pop("_call", None)


class NativeExecutable(Executable):
    def __init__(self, graph: Graph, program: Program, level: Level, crews: Crews) -> None:
        super().__init__(graph)
        self.program, self._level, self._crews = program, level, crews

    def serialize(self) -> bytes:
        return self.program.to_bytes()

    def _new_slot(self) -> Slot:
        return NativeSlot(self.graph, self.program, self._level, self._crews)

    def _release(self) -> None:
        del self.program, self._crews


class NativeRuntime(Runtime):
    name = "native"
    version = __version__
    device = "CPU"
    precisions = ("fp32",)
    is_partial = True

    def __init__(self, device: str | int | None = None, threads: int | None = None) -> None:
        self._require_cpu(device)
        if not importlib.util.find_spec("openvino"):
            raise BackendError("The native back end reads graphs with OpenVINO. Run: pip install openvino")
        self.level = _chosen_level()
        self._threads = min(threads or min(physical_cores(), _MOST_THREADS_UNASKED), _MOST_THREADS)
        self._streams = 1
        self._crews: weakref.WeakValueDictionary[int, Crews] = weakref.WeakValueDictionary()
        # A program does not depend on the threads, so the set-up for throughput shares it.
        self._programs: weakref.WeakValueDictionary[str, Program] = weakref.WeakValueDictionary()

    def fingerprint(self) -> object:
        return self.level, REVISION

    def for_throughput(self) -> Runtime:
        """Callers compute on their own threads, so frames side by side need no helpers and share no data."""
        if self._threads == 1:
            return self
        bulk = copy.copy(self)
        bulk._streams = bulk.workers = self._threads // math.ceil(self._threads / _MOST_STREAMS)
        return bulk

    def graph_in(self, bundle: Bundle, name: str, precision: Precision) -> Graph | None:
        return bundle.graph(name, precision, "openvino")

    def load(self, bundle: Bundle, name: str, precision: Precision) -> Executable:
        graph = self._find_graph(bundle, name, precision)
        checksum = bundle.manifest.checksums[graph.model_file]
        if program := self._programs.get(checksum):
            return self._checked(bundle, self._executable(graph, program))
        # Finding out takes as long as reading the graph, which a warm start on another back end never does.
        refusal = CacheEntry(checksum, "refusal", self.name, self.version, self.fingerprint())
        if reason := refusal.read():
            raise UnsupportedGraphError(reason.decode())
        try:
            executable = super().load(bundle, name, precision)
        except UnsupportedGraphError as error:
            refusal.write(str(error).encode())
            raise
        assert isinstance(executable, NativeExecutable)
        self._programs[checksum] = executable.program
        return executable

    def compile(self, graph: Graph, model: bytes) -> Executable:
        from edgesdk.runtimes.native.lowering import compile_program  # a warm start needs no compiler

        try:
            return self._executable(graph, compile_program(graph, model, self.level))
        except UnsupportedGraphError as error:
            raise UnsupportedGraphError(
                f"The native back end cannot run {graph.model_file}: {error}. OpenVINO can."
            ) from None

    def read_compiled(self, file: io.FileIO) -> bytes:
        size = os.fstat(file.fileno()).st_size - file.tell()
        content = rest = aligned_floats(math.ceil(size / FLOAT_BYTES)).data.cast("B")[:size]
        while count := file.readinto(rest):
            rest = rest[count:]
        return cast(bytes, content)

    def restore(self, graph: Graph, compiled: bytes) -> Executable:
        return self._executable(graph, Program.from_bytes(compiled))

    def _executable(self, graph: Graph, program: Program) -> Executable:
        crews = self._crews.get(self._streams) or Crews(self._streams, self._threads // self._streams)
        self._crews[self._streams] = crews
        return NativeExecutable(graph, program, self.level, crews)


def _chosen_level() -> Level:
    levels = {name: Level(name, *sizes) for name, *sizes in _network.levels()}
    if wanted := os.environ.get(LEVEL_VARIABLE):
        if wanted not in levels:
            raise OptionError(f"{LEVEL_VARIABLE} is {wanted!r}, but this processor runs {', '.join(levels)}.")
        return levels[wanted]
    if len(levels) == 1:
        raise BackendError("The native back end needs a processor with AVX2 and FMA.")
    return list(levels.values())[-1]
