"""The detector's network on a back end: from a placed frame to its detections."""

import contextlib
import functools
import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, TRUNK, Precision
from edgesdk.detections import Detections
from edgesdk.heads.base import Head
from edgesdk.heads.grid import GridHead
from edgesdk.heads.maps import MapHead
from edgesdk.heads.rules import Rules
from edgesdk.heads.segmenting import PROTOTYPES
from edgesdk.images.frame import Frame
from edgesdk.inference.letterbox import Placement, write_frame
from edgesdk.inference.nms import to_detections
from edgesdk.inference.regions import regions_of
from edgesdk.inference.sparse_head import SparseBranch, layout_with
from edgesdk.inference.top_cells import TopCells, load_graph
from edgesdk.runtimes import Executable, Outputs, Runtime, Slot
from edgesdk.runtimes.base import LazyOutputs, check_finite
from edgesdk.system.arrays import Floats, Size, Window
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
        self._branches: dict[str, SparseBranch] = {}
        """By their outputs."""
        self._tensors: weakref.WeakKeyDictionary[Slot, dict[str, Floats]] = weakref.WeakKeyDictionary()
        """They are used again, since Windows would map new pages for each frame."""

        def load(name: str, precision: Precision = "fp32") -> Executable:
            return opened.enter_context(contextlib.closing(load_graph(runtime, bundle, name, precision)))

        if is_sparse and isinstance(manifest.head, GridHead):
            branches = (SparseBranch(manifest.head, sparse, load) for sparse in manifest.sparse)
            self._branches = {branch.names.output: branch for branch in branches}
            self._layout = layout_with(manifest.sparse, manifest)
            self._writers = self._branches | {branch.names.values: branch for branch in self._branches.values()}
        self._main = load(TRUNK if is_sparse else DETECTOR, precision)

    def find(self, frame: Frame, placement: Placement, call: Call, window: Window | None = None) -> Detections:
        """A map is cut to the `window` of the frame, if there is one."""
        with self._main.slot() as slot:
            outputs = self._run(slot, frame, placement, call.stopwatch)
            if isinstance(head := self._manifest.head, MapHead):
                check_finite(outputs)
                heat = head.heat(outputs, placement)
                heat = heat.within(window) if window else heat
                return regions_of(heat, placement.frame, self._names, call.thresholds, call.rules.max_det)
            prototypes_for = functools.partial(self._prototypes, outputs, call.stopwatch)
            candidates = self._decode(outputs, call)
            return to_detections(candidates, head, placement, self._names, call.rules, call.thresholds, prototypes_for)

    def candidates(self, frame: Frame, placement: Placement, call: Call) -> Floats:
        """What `find` hands to NMS."""
        with self._main.slot() as slot:
            return self._decode(self._run(slot, frame, placement, call.stopwatch), call)

    def raw_outputs(self, frame: Frame, placement: Placement) -> dict[str, Floats]:
        with self._main.slot() as slot:
            outputs = self._run(slot, frame, placement, Stopwatch())
            for branch in self._branches.values():
                branch.for_every_cell(outputs)
            return {name: np.array(outputs[name]) for name in self._manifest.head.outputs(self._manifest.geometry.size)}

    def _decode(self, outputs: Outputs, call: Call) -> Floats:
        if not self._branches:
            return decode(outputs, self._manifest.head, self._manifest.geometry.size, call.rules, call.thresholds)

        def compute(place: int) -> None:
            name = self._layout.tensors[place]
            call.stopwatch.lap("postprocess")
            self._writers[name].compute(name, outputs)
            call.stopwatch.lap("inference")

        return self._layout.candidates(outputs, call.rules, call.thresholds, compute)

    def _prototypes(self, outputs: Outputs, stopwatch: Stopwatch, windows: NDArray[np.int64]) -> Floats:
        if PROTOTYPES not in self._branches:
            check_finite({PROTOTYPES: outputs[PROTOTYPES]})
            return np.asarray(outputs[PROTOTYPES][0])
        stopwatch.lap("postprocess")
        prototypes = self._branches[PROTOTYPES].for_windows(outputs, windows)
        stopwatch.lap("inference")
        return np.asarray(prototypes[0])

    def _run(self, slot: Slot, frame: Frame, placement: Placement, stopwatch: Stopwatch) -> Outputs:
        """The outputs of a trunk come with room for the tensors of its branches."""
        geometry, branches = self._manifest.geometry, self._branches.values()
        write_frame(frame, slot.input[0], placement.rectangle, geometry.pad_value, geometry.antialias)
        stopwatch.lap("preprocess")
        outputs = slot.run()
        stopwatch.lap("inference")
        if not branches:
            return outputs
        if (tensors := self._tensors.get(slot)) is None:
            tensors = self._tensors[slot] = {
                name: room for each in branches for name, room in each.new_buffers().items()
            }
        tensors.update(outputs)
        for branch in branches:
            tensors[branch.names.dense_input] = outputs[branch.sparse.features]
        return tensors
