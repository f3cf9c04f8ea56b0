"""The detector's network on a back end: from a placed frame to its detections."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk import _imaging
from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, TRUNK, Precision
from edgesdk.detections import Detections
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


def decode(outputs: Outputs, head: Head, size: Size, rules: Rules, thresholds: Floats) -> Floats:
    """The candidates in a whole detector's outputs. Its top cells serve in their place where they can."""
    if isinstance(outputs, LazyOutputs) and isinstance(head, GridHead):
        few = TopCells.of(outputs.extras).as_outputs(head, size, float(thresholds.min()))
        if few is not None:
            return head.decode_levels([level for level in head.levels if level.scores in few], few, rules, thresholds)
    check_finite(outputs)
    return head.decode(outputs, rules, thresholds)


class Call(NamedTuple):
    """What one call is judged by, and where its time goes."""

    rules: Rules
    thresholds: Floats
    """For the network's classes. Before a classifier, which decides a box's class, they are all the lowest."""
    final_thresholds: Floats
    stopwatch: Stopwatch


class Network:
    """The whole detector, or its trunk and the branches that run on demand."""

    def __init__(self, runtime: Runtime, bundle: Bundle, precision: Precision, opened: contextlib.ExitStack) -> None:
        """`opened` gets its graphs, to close them."""
        self._manifest = manifest = bundle.manifest
        self.workers, self._names = runtime.workers, np.array(manifest.names)
        is_sparse = (main := runtime.main_graph(bundle, precision)) is not None and main.name == TRUNK
        self._features = {sparse.features for sparse in manifest.sparse}
        self._branches: dict[str, SparseBranch] = {}
        self._spare_buffers: list[dict[str, Floats]] = []

        def load(name: str, precision: Precision = "fp32") -> Executable:
            return opened.enter_context(contextlib.closing(load_graph(runtime, bundle, name, precision)))

        if is_sparse and isinstance(manifest.head, GridHead):
            branches = (SparseBranch(manifest.head, sparse, load) for sparse in manifest.sparse)
            self._branches = {branch.output: branch for branch in branches}
        self._main = load(TRUNK if is_sparse else DETECTOR, precision)

    def find(self, frame: Frame, placement: Placement, call: Call) -> Detections:
        with self._run(frame, placement, call.stopwatch) as outputs:
            buffers = self._take_buffers()

            def prototypes_for(windows: NDArray[np.int64]) -> Floats:
                if PROTOTYPES not in self._branches:
                    check_finite({PROTOTYPES: outputs[PROTOTYPES]})
                    return np.asarray(outputs[PROTOTYPES][0])
                call.stopwatch.lap("postprocess")
                prototypes = self._branches[PROTOTYPES].for_windows(outputs, windows, buffers[PROTOTYPES])
                call.stopwatch.lap("inference")
                return np.asarray(prototypes[0])

            candidates = self._decode(outputs, call, buffers)
            found = to_detections(
                candidates, self._manifest.head, placement, self._names, call.rules, call.thresholds, prototypes_for
            )
            self._spare_buffers.append(buffers)
            return found

    def candidates(self, frame: Frame, placement: Placement, call: Call) -> Floats:
        """What `find` hands to NMS."""
        with self._run(frame, placement, call.stopwatch) as outputs:
            return self._decode(outputs, call, self._take_buffers())

    def _decode(self, outputs: Outputs, call: Call, buffers: dict[str, Floats]) -> Floats:
        head, (rules, thresholds, _, stopwatch) = self._manifest.head, call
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
