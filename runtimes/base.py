"""The runtime contract. A back end moves tensors; caching, self-checks and the lending of slots are done here."""

import contextlib
import io
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from edgesdk.bundle import Bundle
from edgesdk.errors import BackendError, EdgeSDKError, InferenceError
from edgesdk.manifest import DETECTOR, Graph, Precision
from edgesdk.probe import check_probe, probe_input
from edgesdk.runtimes.cache import CacheEntry

logger = logging.getLogger(__name__)

Outputs = Mapping[str, NDArray[np.float32]]


@contextlib.contextmanager
def reported_as(kind: type[EdgeSDKError], failure: str) -> Iterator[None]:
    """Turn whatever a back end's library raises into one of our errors."""
    try:
        yield
    except EdgeSDKError:
        raise
    except Exception as error:
        raise kind(f"{failure}: {str(error).strip()}") from error


class Slot(ABC):
    """One request: write into `input`, `submit`, then `wait`. The outputs last until the slot is used again."""

    input: NDArray[Any]

    @abstractmethod
    def submit(self) -> None:
        """Start the network and return at once."""

    @abstractmethod
    def wait(self) -> Outputs:
        """Block until the submitted request is done. Raises `InferenceError` if it failed."""

    def run(self) -> Outputs:
        """Submit and wait. A back end overrides this where it can spare the hand-over to another thread."""
        self.submit()
        return self.wait()

    @abstractmethod
    def close(self) -> None:
        """Let any request in flight end, and free the slot's resources."""


class BlockingSlot(Slot):
    """For a back end whose only call blocks: `submit` hands that call to a thread."""

    def __init__(self) -> None:
        self._worker = ThreadPoolExecutor(1, "edgesdk-request")
        self._pending: Future[Outputs]

    @abstractmethod
    def run(self) -> Outputs: ...

    def submit(self) -> None:
        self._pending = self._worker.submit(self.run)

    def wait(self) -> Outputs:
        return self._pending.result()

    def close(self) -> None:
        self._worker.shutdown()


class Executable(ABC):
    """A compiled graph that lends a slot to each concurrent request."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._idle: list[Slot] = []
        self._lent = 0
        self._closed = False
        self._changed = threading.Condition()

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
        with self._changed:
            if self._closed:
                raise InferenceError("This detector is closed. Open a new one.")
            self._lent += 1
            slot = self._idle.pop() if self._idle else None
        try:
            if slot is None:
                with reported_as(InferenceError, "The back end cannot take another request"):
                    slot = self._new_slot()
            yield slot
        except BaseException:
            # Its request may still be running, so nobody else may have it.
            abandoned, slot = slot, None
            if abandoned is not None:
                abandoned.close()
            raise
        finally:
            with self._changed:
                if slot is not None:
                    self._idle.append(slot)
                self._lent -= 1
                self._changed.notify_all()

    def close(self) -> None:
        """Wait for the requests of other threads, then free everything."""
        with self._changed, contextlib.ExitStack() as cleanup:
            if self._closed:
                return
            self._closed = True
            self._changed.wait_for(lambda: not self._lent)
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

    @abstractmethod
    def __init__(self, device: str | int | None = None, threads: int | None = None) -> None: ...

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

    def for_throughput(self) -> "Runtime":
        """This back end set up for the most frames a second, where that differs from the lowest latency."""
        return self

    def graph_in(self, bundle: Bundle, name: str, precision: Precision) -> Graph | None:
        """The bundle's variant of this graph for this back end."""
        return bundle.graph(name, precision, self.name)

    def default_precision(self, bundle: Bundle, name: str) -> Precision:
        """INT8 if the model was converted to it, or else the first that both this device and the bundle have."""
        if name == DETECTOR and bundle.manifest.precision == "int8":
            return "int8"
        held = (each for each in self.precisions if each != "int8" and self.graph_in(bundle, name, each))
        return next(held, self.precisions[0])

    def check_precision(self, precision: Precision) -> None:
        if precision not in self.precisions:
            raise BackendError(
                f"{self.name} on {self.device} does not compute in {precision}; it offers {', '.join(self.precisions)}."
            )

    def load(self, bundle: Bundle, name: str, precision: Precision) -> Executable:
        """One of the bundle's graphs, from the cache where possible, warmed up and checked on its probe."""
        graph = self._find_graph(bundle, name, precision)
        checksum = bundle.manifest.checksums[graph.model_file]
        entry = CacheEntry(checksum, precision, self.name, self.version, self.device, self.fingerprint())
        if executable := self._from_cache(bundle, graph, entry):
            return executable
        with entry.locked():
            # Another process may have compiled it while this one waited.
            if executable := self._from_cache(bundle, graph, entry):
                return executable
            with reported_as(BackendError, f"{self.name} cannot compile {graph.model_file} for {self.device}"):
                executable = self._checked(bundle, self.compile(graph, bundle.files[graph.model_file]))
            try:
                compiled = executable.serialize()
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
        try:
            with executable.slot() as slot:
                slot.input[...] = probe_input(graph)
                check_probe(graph, slot.run(), bundle.files[graph.probe_file], f"{self.name} ({self.device})")
        except BaseException:
            executable.close()
            raise
        return executable
