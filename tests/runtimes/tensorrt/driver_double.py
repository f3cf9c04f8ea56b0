"""A strict stand-in for `cuda.bindings.driver`. It proves our use of the driver, not the driver.

Work on a stream happens only when the stream is synchronised, and until then its destinations hold NaN.
A misuse is recorded in `violations` as well as raised, so that no handler of ours can hide it.
"""

import collections
import enum
import functools
import itertools
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

CUresult = enum.IntEnum(
    "CUresult",
    "CUDA_SUCCESS CUDA_ERROR_OUT_OF_MEMORY CUDA_ERROR_NO_DEVICE CUDA_ERROR_LAUNCH_FAILED "
    "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
    start=0,
)


class Refusal(Exception):
    """Makes a call return a status."""


@dataclass
class Card:
    name: str = "Double RTX"
    capability: tuple = (8, 6)
    integrated: bool = False
    multiprocessors: int = 28
    l2_bytes: int = 3 << 20
    bus_bits: int = 192


@dataclass(eq=False)
class Memory:
    kind: str
    card: int
    data: np.ndarray
    starts: dict
    """Its address for the "host", for the "device", or both."""


class Region(NamedTuple):
    memory: Memory
    offset: int
    size: int

    @property
    def bytes(self):
        return self.memory.data[self.offset : self.offset + self.size]


class Work(NamedTuple):
    reads: list
    writes: list
    run: object
    owner: object = None


@dataclass(eq=False)
class Stream:
    card: int
    pending: list = field(default_factory=list)
    captured: list | None = None
    capturer: int | None = None
    invalidated: bool = False
    kind = "stream"


@dataclass(eq=False)
class Graph:
    kind: str
    card: int
    work: list


def api(function):
    @functools.wraps(function)
    def call(self, *arguments):
        with self.lock:
            name = function.__name__
            self.calls[name] += 1
            self.expect(self.initialised or name == "cuInit", f"{name} before cuInit")
            try:
                if status := self.refuse(name):
                    raise Refusal(CUresult[status])
                result = function(self, *arguments)
            except Refusal as refusal:
                return refusal.args[0], None
        return (CUresult.CUDA_SUCCESS,) if result is None else (CUresult.CUDA_SUCCESS, result)

    return call


class DriverDouble:
    CUresult = CUresult
    CU_MEMHOSTALLOC_DEVICEMAP = 2
    CUstream_flags = SimpleNamespace(CU_STREAM_NON_BLOCKING=1)
    CUstreamCaptureMode = SimpleNamespace(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL="thread local")
    CUdevice_attribute = SimpleNamespace(
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=0,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=1,
        CU_DEVICE_ATTRIBUTE_INTEGRATED=2,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT=3,
        CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE=4,
        CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH=5,
    )
    MEMORY_BYTES = 8 << 30

    def __init__(self, *cards):
        self.cards = cards or (Card(),)
        self.lock = threading.RLock()
        self.initialised, self.version = False, 13000
        self.refuse = lambda name: None
        """Given a function's name, the name of the status with which it fails now."""
        self.live, self.violations = {}, []
        self.calls, self.bytes_moved = collections.Counter(), collections.Counter()
        self._thread = threading.local()
        self._handles = itertools.count(1 << 56, 1 << 32)

    def expect(self, condition, violation):
        if not condition:
            self.violations.append(violation)
            raise AssertionError(violation)

    @property
    def contexts(self):
        """This thread's stack."""
        return vars(self._thread).setdefault("contexts", [])

    @property
    def card(self):
        self.expect(self.contexts, "no context is current in this thread")
        return self.contexts[-1]

    def region(self, side, address, size):
        with self.lock:
            for memory in self._all(Memory):
                offset = address - memory.starts.get(side, np.inf)
                if 0 <= offset < memory.data.size:
                    self.expect(offset + size <= memory.data.size, f"{size} bytes overrun their {side} buffer")
                    self.expect(memory.card == self.card, "memory of another GPU")
                    return Region(memory, offset, size)
        return self.expect(False, f"{address:#x} is not {side} memory that the driver knows")

    def enqueue(self, handle, work):
        with self.lock:
            stream = self._find(handle, "stream")
            if stream.captured is not None:
                stream.captured.append(work)
                return
            for region in (*work.reads, *work.writes):
                self.expect(region.memory in self._all(Memory), "work on freed memory")
            for region in work.writes:
                region.bytes[...] = 0xFF
            host_reads = [(each, each.bytes.tobytes()) for each in work.reads if "host" in each.memory.starts]
            stream.pending.append((work, host_reads))

    def is_capturing(self, handle):
        return self._find(handle, "stream").captured is not None

    def invalidate_capture(self, handle):
        self._find(handle, "stream").invalidated = True

    def wait_for_device(self, who):
        """What a call that may synchronise the whole device does to captures, in any thread and mode."""
        with self.lock:
            card = self.card
            capturing = [s for s in self._all(Stream) if s.captured is not None and s.card == card]
            self.expect(not capturing, f"{who} during a capture")

    def work_in_flight(self):
        with self.lock:
            return [work for stream in self._all(Stream) for work, _ in stream.pending]

    def _all(self, kind):
        return [each for each in list(self.live.values()) if isinstance(each, kind)]

    def _add(self, thing, handle=None):
        self.live[handle := handle or next(self._handles)] = thing
        return handle

    def _find(self, handle, kind):
        thing = self.live.get(handle)
        self.expect(getattr(thing, "kind", None) == kind, f"{handle} is not a live {kind}")
        self.expect(thing.card == self.card, f"a {kind} of another GPU")
        return thing

    def _free(self, address, kind):
        memory = self._find(address, kind)
        self.wait_for_device(f"freeing {kind}")
        in_use = [region.memory for work in self.work_in_flight() for region in (*work.reads, *work.writes)]
        self.expect(memory not in in_use, f"{kind} freed while work on it is in flight")
        del self.live[address]

    def _copy(self, sides, target, source, size, stream):
        source, target = self.region(sides[0], source, size), self.region(sides[1], target, size)

        def run():
            target.bytes[...] = source.bytes
            self.bytes_moved[f"to {sides[1]}"] += size

        self.enqueue(stream, Work([source], [target], run))

    @api
    def cuInit(self, flags):
        self.initialised = True

    @api
    def cuDriverGetVersion(self):
        return self.version

    @api
    def cuDeviceGetCount(self):
        return len(self.cards)

    @api
    def cuDeviceGet(self, number):
        return self.cards[number]

    @api
    def cuDeviceGetName(self, length, card):
        return (card.name.encode() + b"\0").ljust(length)

    @api
    def cuDeviceGetAttribute(self, attribute, card):
        return int((*card.capability, card.integrated, card.multiprocessors, card.l2_bytes, card.bus_bits)[attribute])

    @api
    def cuDeviceTotalMem(self, card):
        return self.MEMORY_BYTES

    @api
    def cuMemGetInfo(self):
        return self.MEMORY_BYTES - sum(each.data.size for each in self._all(Memory) if each.card == self.card)

    @api
    def cuDevicePrimaryCtxRetain(self, card):
        return next(number for number, each in enumerate(self.cards) if each is card)

    @api
    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    @api
    def cuCtxPopCurrent(self):
        return self.contexts.pop()

    @api
    def cuMemAlloc(self, size):
        self.wait_for_device("cuMemAlloc")
        address = next(self._handles)
        return self._add(Memory("device memory", self.card, np.full(size, 0xFF, "u1"), {"device": address}), address)

    @api
    def cuMemHostAlloc(self, size, flags):
        self.wait_for_device("cuMemHostAlloc")
        data = np.full(size, 0xFF, "u1")
        starts = {"host": data.ctypes.data} | ({"device": next(self._handles)} if flags else {})
        return self._add(Memory("pinned memory", self.card, data, starts), starts["host"])

    @api
    def cuMemHostGetDevicePointer(self, address, flags):
        starts = self._find(address, "pinned memory").starts
        self.expect("device" in starts, "this pinned memory is not mapped")
        return starts["device"]

    @api
    def cuMemFree(self, address):
        self._free(address, "device memory")

    @api
    def cuMemFreeHost(self, address):
        self._free(address, "pinned memory")

    @api
    def cuMemcpyHtoDAsync(self, *arguments):
        self._copy(("host", "device"), *arguments)

    @api
    def cuMemcpyDtoHAsync(self, *arguments):
        self._copy(("device", "host"), *arguments)

    @api
    def cuMemcpyDtoDAsync(self, *arguments):
        self._copy(("device", "device"), *arguments)

    @api
    def cuStreamCreate(self, flags):
        self.expect(flags == 1, "a stream that blocks on the default stream")
        return self._add(Stream(self.card))

    @api
    def cuStreamSynchronize(self, handle):
        stream = self._find(handle, "stream")
        if stream.captured is not None:
            stream.invalidated = True
            raise Refusal(CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        while stream.pending:
            work, host_reads = stream.pending.pop(0)
            unchanged = all(region.bytes.tobytes() == then for region, then in host_reads)
            self.expect(unchanged, "the host wrote to an input before synchronising")
            work.run()

    @api
    def cuStreamDestroy(self, handle):
        stream = self._find(handle, "stream")
        self.expect(not stream.pending and stream.captured is None, "a stream destroyed before synchronising")
        del self.live[handle]

    @api
    def cuStreamBeginCapture(self, handle, mode):
        stream = self._find(handle, "stream")
        self.expect(mode == "thread local" and stream.captured is None, "a global or nested capture")
        stream.captured, stream.capturer, stream.invalidated = [], threading.get_ident(), False

    @api
    def cuStreamEndCapture(self, handle):
        stream = self._find(handle, "stream")
        self.expect(stream.capturer == threading.get_ident(), "a capture ended by a thread that did not begin it")
        work, stream.captured, stream.capturer = stream.captured, None, None
        if stream.invalidated:
            raise Refusal(CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return self._add(Graph("graph", self.card, work))

    @api
    def cuGraphInstantiate(self, graph, flags):
        return self._add(Graph("executable graph", self.card, self._find(graph, "graph").work))

    @api
    def cuGraphLaunch(self, graph, stream):
        for work in self._find(graph, "executable graph").work:
            self.enqueue(stream, work)

    @api
    def cuGraphDestroy(self, graph):
        self._find(graph, "graph")
        del self.live[graph]

    @api
    def cuGraphExecDestroy(self, graph):
        self._find(graph, "executable graph")
        del self.live[graph]
