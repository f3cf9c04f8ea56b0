"""The second stage of a two-stage bundle: a classifier that names each box from the full-resolution frame."""

import contextlib

import numpy as np
from numpy.typing import NDArray

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import Classifier, Precision
from edgesdk.images.frame import Frame
from edgesdk.inference.letterbox import fit, write_frame
from edgesdk.runtimes import Runtime
from edgesdk.runtimes.base import check_finite
from edgesdk.system.arrays import Floats
from edgesdk.system.stopwatch import Stopwatch

LOGITS = "logits"
_PAD_VALUE = 114


def write_crop(frame: Frame, box: NDArray[np.float32], rules: Classifier, canvas: NDArray[np.uint8]) -> None:
    x1, y1, x2, y2 = box.tolist()
    if rules.resize == "center":
        half = min(x2 - x1, y2 - y1) / 2
        x1, y1, x2, y2 = (x1 + x2) / 2 - half, (y1 + y2) / 2 - half, (x1 + x2) / 2 + half, (y1 + y2) / 2 + half
    crop, size = frame.around((x1, y1, x2, y2), rules.margin), (rules.size, rules.size)
    write_frame(
        crop, canvas, fit(crop.size, size).rectangle if rules.resize == "letterbox" else (0, 0, *size), _PAD_VALUE
    )


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


class SecondStage:
    def __init__(
        self, runtime: Runtime, bundle: Bundle, rules: Classifier, precision: Precision, opened: contextlib.ExitStack
    ) -> None:
        """`opened` gets its graphs, to close them."""
        self._rules = rules
        # INT8 is gated on the detector's boxes, so it is not applied to the classifier.
        precision = runtime.default_precision(bundle, rules.graph_name(1)) if precision == "int8" else precision
        self._networks = {
            batch: opened.enter_context(contextlib.closing(runtime.load(bundle, rules.graph_name(batch), precision)))
            for batch in rules.batches
        }

    def probabilities(self, frame: Frame, boxes: Floats, stopwatch: Stopwatch) -> Floats:
        """A row for each box, a column for each class."""
        logits = np.empty((len(boxes), len(self._rules.names)), np.float32)
        done = 0
        while done < len(boxes):
            batch = max(size for size in self._networks if size <= len(boxes) - done)
            with self._networks[batch].slot() as slot:
                for canvas, box in zip(slot.input, boxes[done:], strict=False):
                    write_crop(frame, box, self._rules, canvas)
                stopwatch.lap("preprocess")
                outputs = slot.run()
                stopwatch.lap("inference")
                check_finite(outputs)
                logits[done : done + batch] = outputs[LOGITS]
            done += batch
        return softmax(logits)
