"""The native back end, as the runtime contract sees it."""

import contextlib
import copy
import functools
import hashlib
import io
import itertools
import math
import os
import sysconfig
import weakref
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

import edgesdk.bundle
from edgesdk._version import __version__
from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import Graph, Precision
from edgesdk.bundle.probe import probe_input
from edgesdk.errors import BackendError, OptionError, SelfCheckError, UnsupportedGraphError
from edgesdk.runtimes.base import PROFILED_RUNS, Executable, Outputs, Runtime, Slot
from edgesdk.runtimes.native.program import FLOAT_BYTES, InstructionSet, Program, aligned_floats
from edgesdk.system.machine import physical_cores, usable_cores

try:
    from edgesdk import _engine
    from edgesdk.runtimes.native.grey_stem import is_grey_stem_right
except ImportError as error:
    _PLATFORM = sysconfig.get_platform().replace("-", "_").replace("linux", "manylinux_2_28")
    raise BackendError(
        "The native back end was not built: from source it needs GCC or Clang on Linux. The wheels for Windows x86-64, "
        f"Linux x86-64 and Linux aarch64 include it. Install edgesdk-{__version__}-*-{_PLATFORM}.whl, which "
        "`make wheels` writes."
    ) from error

ISA_VARIABLE = "EDGESDK_NATIVE_LEVEL"
_MOST_THREADS = 64
# Beyond this, the steps of a detector are too small to share out.
_MOST_THREADS_UNASKED = 16
# Each stream holds its own activations.
_MOST_STREAMS = 8


class ThreadPools:
    """The worker threads of each stream. They end with the last executable that holds them."""

    def __init__(self, streams: int, threads: int) -> None:
        self.threads = threads
        self.in_turn = itertools.cycle([_engine.new_pool(threads) for _ in range(streams)])


class NativeSlot(Slot):
    def __init__(self, graph: Graph, program: Program, isa: InstructionSet, pools: ThreadPools) -> None:
        arena = aligned_floats(program.arena_size)
        job = _engine.new_job(program.steps, arena, program.constants, isa.name, pools.threads)
        self._call = job, next(pools.in_turn)
        self.input = np.ndarray(graph.input.shape, graph.input_type, arena[program.input_offset :])
        self._outputs: Outputs = {
            output.name: np.ndarray(output.shape, np.float32, arena[program.output_offsets[output.name] :])
            for output in graph.outputs
        }

    def run(self) -> Outputs:
        _engine.run(*self._call)
        return self._outputs

    def time_steps(self) -> NDArray[np.float64]:
        """Run, and give the seconds of each step."""
        return np.frombuffer(_engine.run(*self._call, True))

    def close(self) -> None:
        vars(self).pop("_call", None)


class NativeExecutable(Executable):
    def __init__(self, graph: Graph, program: Program, isa: InstructionSet, pools: ThreadPools) -> None:
        super().__init__(graph)
        self.program, self._isa, self._pools = program, isa, pools

    def serialize(self) -> bytes:
        return self.program.to_bytes()

    def _new_slot(self) -> Slot:
        return NativeSlot(self.graph, self.program, self._isa, self._pools)

    def _release(self) -> None:
        del self.program, self._pools


class NativeRuntime(Runtime):
    name = "native"
    version = __version__
    device = "CPU"
    precisions = ("fp32", "int8")
    is_partial = True

    def __init__(self, device: str | int | None = None, threads: int | None = None) -> None:
        self._require_cpu(device)
        self.isa = _chosen_isa()
        # Threads that take turns on a core only wait for one another.
        self._threads = min(threads or min(physical_cores(), _MOST_THREADS_UNASKED), usable_cores(), _MOST_THREADS)
        self._streams = 1
        self._pools: weakref.WeakValueDictionary[int, ThreadPools] = weakref.WeakValueDictionary()
        # A program does not depend on the threads, so the set-up for throughput shares it.
        self._programs: weakref.WeakValueDictionary[str, Program] = weakref.WeakValueDictionary()

    def fingerprint(self) -> object:
        return self.isa, compiler_digest()

    def for_throughput(self) -> Runtime:
        """Callers compute on their own threads, so frames side by side need no workers and share no data."""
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
        refusal = self.cache_entry(checksum, "refusal")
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

    def _checked(self, bundle: Bundle, executable: Executable) -> Executable:
        assert isinstance(executable, NativeExecutable)
        graph = executable.graph
        if graph.input_type == "uint8" and not is_grey_stem_right(executable.program, graph.input.shape, self.isa):
            executable.close()
            raise SelfCheckError("Self-check failed on native (CPU): the first layer is wrong for grey frames.")
        return super()._checked(bundle, executable)

    def compile(self, graph: Graph, model: bytes) -> Executable:
        from edgesdk.runtimes.native.lowering import compile_program  # a warm start needs no compiler

        try:
            return self._executable(graph, compile_program(graph, model, self.isa))
        except UnsupportedGraphError as error:
            raise UnsupportedGraphError(
                f"The native back end cannot run {graph.model_file}: {error}. OpenVINO and ONNX Runtime can."
            ) from None

    def profile(self, graph: Graph, model: bytes) -> dict[str, float]:
        with contextlib.closing(self.compile(graph, model)) as executable, executable.slot() as slot:
            assert isinstance(executable, NativeExecutable)
            assert isinstance(slot, NativeSlot)
            slot.input[...] = probe_input(graph)
            steps = np.median([slot.time_steps() for _ in range(PROFILED_RUNS)], axis=0)
            layers = np.array(executable.program.layers)
        return {str(layer): float(steps[layers == layer].sum()) for layer in set(layers)}

    def read_compiled(self, file: io.FileIO) -> bytes:
        size = os.fstat(file.fileno()).st_size - file.tell()
        content = rest = aligned_floats(math.ceil(size / FLOAT_BYTES)).data.cast("B")[:size]
        while count := file.readinto(rest):
            rest = rest[count:]
        return cast(bytes, content)

    def restore(self, graph: Graph, compiled: bytes) -> Executable:
        return self._executable(graph, Program.from_bytes(compiled))

    def _executable(self, graph: Graph, program: Program) -> Executable:
        pools = self._pools.get(self._streams) or ThreadPools(self._streams, self._threads // self._streams)
        self._pools[self._streams] = pools
        return NativeExecutable(graph, program, self.isa, pools)


@functools.cache
def compiler_digest() -> str:
    """Of the compiler's sources and the kernels, so that no stored program or refusal outlives a change to them."""
    bundle_folder = Path(edgesdk.bundle.__file__).parent
    files = [*sorted(Path(__file__).parent.glob("*.py")), *sorted(bundle_folder.glob("*.py")), Path(_engine.__file__)]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _chosen_isa() -> InstructionSet:
    isas = {name: InstructionSet(name, *sizes) for name, *sizes in _engine.instruction_sets()}
    if wanted := os.environ.get(ISA_VARIABLE):
        if wanted not in isas:
            raise OptionError(f"{ISA_VARIABLE} is {wanted!r}, but this processor runs {', '.join(isas)}.")
        return isas[wanted]
    if len(isas) == 1:
        raise BackendError("On x86-64, the native back end needs a processor with AVX2 and FMA.")
    return list(isas.values())[-1]
