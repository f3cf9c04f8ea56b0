"""The detector's network on a back end: from a placed frame to its detections."""

import contextlib
import contextvars
import logging
import os
import threading
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, TRUNK, Precision
from edgesdk.detections import Detections
from edgesdk.errors import BundleError, InferenceError
from edgesdk.heads.base import Head
from edgesdk.heads.grid import GridHead
from edgesdk.heads.rules import Rules
from edgesdk.heads.segmenting import PROTOTYPES
from edgesdk.images.frame import Frame
from edgesdk.inference.letterbox import Placement, write_frame
from edgesdk.inference.nms import to_detections
from edgesdk.inference.sparse_head import SparseBranch
from edgesdk.inference.top_cells import TopCells, load_graph
from edgesdk.runtimes import Executable, Outputs, Runtime
from edgesdk.runtimes.base import LazyOutputs, check_finite
from edgesdk.system.arrays import Floats, Size
from edgesdk.system.stopwatch import Stopwatch

logger = logging.getLogger(__name__)


def decode(outputs: Outputs, head: Head, size: Size, rules: Rules, thresholds: Floats) -> Floats:
    """The candidates in a whole detector's outputs. Its top cells serve in their place where they can."""
    if isinstance(outputs, LazyOutputs) and isinstance(head, GridHead):
        few = TopCells.of(outputs.extras).as_outputs(head, size, float(thresholds.min()))
        if few is not None:
            return head.decode_levels([level for level in head.levels if level.scores in few], few, rules, thresholds)
    check_finite(outputs)
    return head.decode(outputs, rules, thresholds)


class _Graphs:
    """The whole detector, or its trunk and the branches that run on demand."""

    def __init__(self, runtime: Runtime, bundle: Bundle, precision: Precision) -> None:
        self._manifest = manifest = bundle.manifest
        is_sparse = (main := runtime.main_graph(bundle, precision)) is not None and main.name == TRUNK
        self._features = {sparse.features for sparse in manifest.sparse}
        head, self._branches = manifest.head, {}
        self._spare_buffers: list[dict[str, Floats]] = []
        self._names = np.array(manifest.names)
        with contextlib.ExitStack() as opened:

            def load(name: str, precision: Precision = "fp32") -> Executable:
                return opened.enter_context(contextlib.closing(load_graph(runtime, bundle, name, precision)))

            if is_sparse and isinstance(head, GridHead):
                branches = (SparseBranch(head, sparse, load) for sparse in manifest.sparse)
                self._branches = {branch.output: branch for branch in branches}
            # Loaded last, so closed first: that waits for the calls that still need the branches.
            self._main = load(TRUNK if is_sparse else DETECTOR, precision)
            self.close = opened.pop_all().close

    def find(
        self, frame: Frame, placement: Placement, rules: Rules, thresholds: Floats, stopwatch: Stopwatch
    ) -> Detections:
        with self._run(frame, placement, stopwatch) as outputs:
            buffers = self._take_buffers()

            def prototypes_for(windows: NDArray[np.int64]) -> Floats:
                if PROTOTYPES not in self._branches:
                    check_finite({PROTOTYPES: outputs[PROTOTYPES]})
                    return np.asarray(outputs[PROTOTYPES][0])
                stopwatch.lap("postprocess")
                prototypes = self._branches[PROTOTYPES].for_windows(outputs, windows, buffers[PROTOTYPES])
                stopwatch.lap("inference")
                return np.asarray(prototypes[0])

            candidates = self._decode(outputs, rules, thresholds, buffers, stopwatch)
            found = to_detections(
                candidates, self._manifest.head, placement, self._names, rules, thresholds, prototypes_for
            )
            self._spare_buffers.append(buffers)
            return found

    def candidates(self, frame: Frame, placement: Placement, rules: Rules, thresholds: Floats) -> Floats:
        """What `find` hands to NMS."""
        with self._run(frame, placement, Stopwatch()) as outputs:
            return self._decode(outputs, rules, thresholds, self._take_buffers(), Stopwatch())

    def _decode(
        self, outputs: Outputs, rules: Rules, thresholds: Floats, buffers: dict[str, Floats], stopwatch: Stopwatch
    ) -> Floats:
        head = self._manifest.head
        if not (self._branches and isinstance(head, GridHead)):
            return decode(outputs, head, self._manifest.geometry.size, rules, thresholds)
        # Features count only through the scores and boxes that are computed from them, which are checked.
        check_finite({name: values for name, values in outputs.items() if name not in self._features})
        stopwatch.lap("postprocess")
        completed, levels = dict(outputs), []
        for level in head.levels:
            if branches := [self._branches[name] for name in (level.deferred, level.extras) if name in self._branches]:
                if not (selected := _imaging.select_cells(outputs[branches[0].sparse.gate][0], thresholds)):
                    continue
                for branch in branches:
                    completed[branch.output] = branch.for_cells(
                        outputs, np.frombuffer(selected, np.int32), buffers[branch.output]
                    )
            levels.append(level)
        stopwatch.lap("inference")
        return head.decode_levels(levels, completed, rules, thresholds)

    def _take_buffers(self) -> dict[str, Floats]:
        """They are used again, since Windows would map new pages for each frame."""
        try:
            return self._spare_buffers.pop()
        except IndexError:
            return {name: branch.new_buffer() for name, branch in self._branches.items()}

    def raw_outputs(self, frame: Frame, placement: Placement) -> dict[str, Floats]:
        with self._run(frame, placement, Stopwatch()) as outputs:
            every = {**outputs, **{name: branch.for_every_cell(outputs) for name, branch in self._branches.items()}}
            return {name: np.array(every[name]) for name in self._manifest.head.outputs(self._manifest.geometry.size)}

    @contextlib.contextmanager
    def _run(self, frame: Frame, placement: Placement, stopwatch: Stopwatch) -> Iterator[Outputs]:
        with self._main.slot() as slot:
            geometry = self._manifest.geometry
            write_frame(frame, slot.input[0], placement.rectangle, geometry.pad_value, geometry.antialias)
            stopwatch.lap("preprocess")
            outputs = slot.run()
            stopwatch.lap("inference")
            yield outputs


class Network:
    """Holds the graphs compiled for latency and, from the first bulk job on, for throughput."""

    def __init__(self, runtime: Runtime, bundle: Bundle, precision: Precision) -> None:
        self._bundle, self._precision = bundle, precision
        self._bulk_runtime = runtime.for_throughput()
        self.workers = self._bulk_runtime.workers
        self._single = _Graphs(runtime, bundle, precision)
        self._bulk = self._single if self._bulk_runtime is runtime else None
        self._closed = False
        self._lock = threading.RLock()  # a signal handler may close it while this thread compiles
        self._process = os.getpid()
        self._context = contextvars.copy_context()  # which says whether to cache

    @property
    def has_bulk_graphs(self) -> bool:
        return self._bulk is not None

    def graphs(self, bulk: bool = False) -> _Graphs:
        """`bulk` is for `workers` concurrent callers who care when the last frame is done, and not the first."""
        if not bulk or self._process != os.getpid():  # a fork leaves the threads of the streams behind
            return self._single
        with self._lock:
            if self._closed:
                raise InferenceError("This detector is closed. Open a new one.")
            try:
                self._bulk = self._bulk or self._context.copy().run(
                    _Graphs, self._bulk_runtime, self._bundle, self._precision
                )
            except BundleError as error:
                logger.warning("Going on without the set-up for throughput: the bundle has changed. %s", str(error))
                self._bulk = self._single
            if self._closed:
                self._bulk.close()
            return self._bulk

    def close(self) -> None:
        self._closed = True
        self._single.close()
        with self._lock if self._process == os.getpid() else contextlib.nullcontext():
            bulk = self._bulk
        if bulk:
            bulk.close()
