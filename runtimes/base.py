"""The runtime contract. A back end moves tensors; caching, self-checks and the lending of slots are done here."""

import contextlib
import ctypes
import functools
import io
import logging
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar

from edgesdk import _imaging
from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, TRUNK, Graph, Precision
from edgesdk.bundle.probe import check_probe, probe_input
from edgesdk.errors import BackendError, InferenceError, reported_as
from edgesdk.runtimes.cache import CacheEntry
from edgesdk.system.arrays import Array, Floats

logger = logging.getLogger(__name__)

Outputs = Mapping[str, Floats]
PROFILED_RUNS = 20
_executables: "weakref.WeakSet[Executable]" = weakref.WeakSet()


def _keep_after_fork() -> None:
    """To free a compiled model, a library waits for its threads. The child of a fork has none of them."""
    for executable in _executables:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(executable))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_after_fork)


class LazyOutputs(Outputs):
    """A graph's outputs, which stay on the device until somebody reads one."""

    def __init__(self, graph: Graph, extras: Outputs, fetch: Callable[[], Outputs]) -> None:
        self.extras = extras
        """What the model puts out beside the outputs that its `Graph` lists. These are on the host already."""
        self._graph, self._fetch = graph, fetch
        self._fetched: Outputs = {}

    def __getitem__(self, name: str) -> Floats:
        self._fetched = self._fetched or self._fetch()
        return self._fetched[name]

    def __iter__(self) -> Iterator[str]:
        return (output.name for output in self._graph.outputs)

    def __len__(self) -> int:
        return len(self._graph.outputs)


def check_finite(outputs: Outputs) -> None:
    for name, output in outputs.items():
        if not _imaging.all_finite(output.reshape(-1)):
            raise InferenceError(
                f"The network's output {name!r} holds NaN or infinity, so this frame was not inspected. "
                "Try precision fp32; if it stays, the model's weights are at fault."
            )


class Slot(ABC):
    """The buffers of one request: write into `input`, then `run`."""

    input: Array

    @abstractmethod
    def run(self) -> Outputs:
        """Blocks. The outputs last until the slot is used again. Raises `InferenceError` if the network fails."""

    @abstractmethod
    def close(self) -> None:
        """Free the slot's resources."""


class Executable(ABC):
    """A compiled graph that lends a slot to each concurrent request."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._idle: list[Slot] = []
        self._process, self._is_freed = os.getpid(), False
        _executables.add(self)

    @abstractmethod
    def serialize(self) -> bytes:
        """The compiled form, as `Runtime.restore` takes it."""

    @abstractmethod
    def _new_slot(self) -> Slot: ...

    @abstractmethod
    def _release(self) -> None:
        """Free the compiled model. Every slot is closed by then."""

    @contextlib.contextmanager
    def slot(self) -> Iterator[Slot]:
        try:
            slot = self._idle.pop()
        except IndexError:
            with reported_as(InferenceError, "The back end cannot take another request"):
                slot = self._new_slot()
        try:
            yield slot
        except BaseException:
            slot.close()  # on a GPU its request may still be running, so nobody else may have it
            raise
        self._idle.append(slot)

    @contextlib.contextmanager
    def probed(self, pixels: int | None = None) -> Iterator[Outputs]:
        """Its outputs for the probe, or for an input of one value. If they fail a check, this is closed."""
        try:
            with self.slot() as slot:
                slot.input[...] = probe_input(self.graph) if pixels is None else pixels
                yield slot.run()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Free everything. No slot may be in use."""
        if self._is_freed or self._process != os.getpid():
            return
        self._is_freed = True
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._release)
            while self._idle:
                cleanup.callback(self._idle.pop().close)


class Runtime(ABC):
    """A back end on one device. Making one raises `BackendError` if it cannot run here."""

    name: ClassVar[str]
    version: str
    device: str
    precisions: tuple[Precision, ...]
    """What this device really computes in. The first is its favourite."""
    workers = 2
    """How many concurrent callers keep the device busy: by default one whose request runs and one who prepares."""
    is_partial: ClassVar[bool] = False
    """It runs only some graphs, so `auto` tries the next back end on a bundle that this one cannot load."""
    uses_cache = True
    """If not, what it loads is neither read from the disk nor written to it."""
    has_lazy_outputs = False
    """For a model with extra outputs, its slots give `LazyOutputs`, and that saves a copy."""

    @abstractmethod
    def __init__(self, device: str | int | None = None, threads: int | None = None) -> None: ...

    @functools.cached_property
    def step_downs(self) -> list[str]:
        """What it does in a slower way than usual, and why."""
        return []

    @abstractmethod
    def fingerprint(self) -> object:
        """The hardware and options that a compiled model depends on. Its `repr` goes into the cache key."""

    @abstractmethod
    def compile(self, graph: Graph, model: bytes) -> Executable:
        """Compile an ONNX model."""

    @abstractmethod
    def restore(self, graph: Graph, compiled: bytes) -> Executable:
        """Load what `Executable.serialize` gave."""

    def read_compiled(self, file: io.FileIO) -> bytes:
        """The rest of a cache file, for `restore`. A back end that runs from this memory may choose where it lies."""
        return file.readall()

    def profile(self, graph: Graph, model: bytes) -> dict[str, float]:
        """The seconds of each operator, by the name of an ONNX node. Empty if this back end does not tell."""
        return {}

    def for_throughput(self) -> "Runtime":
        """This back end set up for the most frames a second, where that differs from the lowest latency."""
        return self

    def graph_in(self, bundle: Bundle, name: str, precision: Precision) -> Graph | None:
        """The bundle's variant of this graph for this back end."""
        return bundle.graph(name, precision, self.name)

    def main_graph(self, bundle: Bundle, precision: Precision) -> Graph | None:
        """The one that runs on every frame."""
        trunk = self.graph_in(bundle, TRUNK, precision) if self.device == "CPU" else None
        return trunk or self.graph_in(bundle, DETECTOR, precision)

    def default_precision(self, bundle: Bundle, name: str) -> Precision:
        """INT8 if it passed its gate for this back end, or else the first that both this device and the bundle have."""
        if name == DETECTOR and bundle.manifest.precision == "int8" and self.main_graph(bundle, "int8"):
            return "int8"
        held = (each for each in self.precisions if each != "int8" and self.graph_in(bundle, name, each))
        return next(held, self.precisions[0])

    def check_precision(self, precision: Precision) -> None:
        if precision not in self.precisions:
            raise BackendError(
                f"{self.name} on {self.device} does not compute in {precision}; it offers {', '.join(self.precisions)}."
            )

    def cache_entry(self, *key: object, label: str = "") -> CacheEntry:
        return CacheEntry(*key, self.name, self.version, self.fingerprint(), label=label, is_on=self.uses_cache)

    def load(self, bundle: Bundle, name: str, precision: Precision) -> Executable:
        """One of the bundle's graphs, from the cache where possible, warmed up and checked on its probe."""
        graph = self._find_graph(bundle, name, precision)
        checksum = bundle.manifest.checksums[graph.model_file]
        entry = self.cache_entry(checksum, precision, self.device)
        if executable := self._from_cache(bundle, graph, entry):
            return executable
        with entry.locked():
            # Another process may have compiled it while this one waited.
            if executable := self._from_cache(bundle, graph, entry):
                return executable
            with reported_as(BackendError, f"{self.name} cannot compile {graph.model_file} for {self.device}"):
                executable = self._checked(bundle, self.compile(graph, bundle.files[graph.model_file]))
            try:
                compiled = executable.serialize() if entry.is_on else b""
            except Exception as error:
                logger.warning("%s cannot save its compiled model, so every start compiles: %s", self.name, error)
            else:
                entry.write(compiled)
        return executable

    def _require_cpu(self, device: str | int | None) -> None:
        if device is not None and str(device).upper() != "CPU":
            raise BackendError(f"The {self.name} back end runs on the CPU only, not on {device!r}.")

    def _find_graph(self, bundle: Bundle, name: str, precision: Precision) -> Graph:
        self.check_precision(precision)
        graph = self.graph_in(bundle, name, precision)
        if graph is None:
            raise BackendError(
                f"This bundle has no {precision} graph for {self.name}. Convert with --precision {precision}, "
                "or ask for precision fp32."
            )
        return graph

    def _from_cache(self, bundle: Bundle, graph: Graph, entry: CacheEntry) -> Executable | None:
        compiled = entry.read(self.read_compiled)
        if compiled is None:
            return None
        try:
            return self._checked(bundle, self.restore(graph, compiled))
        except Exception as error:
            logger.warning("Compiling again: the cache entry %s is unusable (%s).", entry.path, str(error))
            return None

    def _checked(self, bundle: Bundle, executable: Executable) -> Executable:
        graph = executable.graph
        with executable.probed() as outputs:
            check_probe(graph, outputs, bundle.files[graph.probe_file], f"{self.name} ({self.device})")
        return executable
