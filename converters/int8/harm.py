"""How much INT8 harms a layer, or several."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Manifest
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.inputs.pixels import frame_pixels
from edgesdk.converters.int8.mixing import Calibrated
from edgesdk.evaluation.agreement import Cells, outline_changes, paired_cells
from edgesdk.system.arrays import Floats, Size

_OUTLINED_CELLS = 32


class HarmMeter:
    """Measures what it does to scores and boxes, on some frames, if only the given layers are in INT8."""

    def __init__(self, calibrated: Calibrated, manifest: Manifest, files: Sequence[Path]) -> None:
        self._calibrated, self._manifest = calibrated, manifest
        self._frames = [frame_pixels(file, manifest) for file in files]
        self._expected = self._outputs_of(calibrated.original)

    def __call__(self, layers: Collection[str]) -> float:
        model = self._calibrated.with_int8(set(layers) & set(self._calibrated.layers))
        runs = zip(self._expected, self._outputs_of(model), strict=True)
        manifest = self._manifest
        return sum(_harm(*paired_cells(*pair, manifest.head, manifest.rules), manifest.geometry.size) for pair in runs)

    def _outputs_of(self, model: ir.Model) -> list[Mapping[str, Floats]]:
        return list(map(Reference(model, optimize=True), self._frames))


def _harm(expected: Cells, actual: Cells, size: Size) -> float:
    """Squared errors of scores, and of boxes, angles and masks where there is a box to speak of."""
    sizes = np.tile(np.maximum(expected.boxes[:, 2:] - expected.boxes[:, :2], 1), 2)
    moved = np.square((actual.boxes - expected.boxes) / sizes).mean(axis=1)
    best = np.argsort(-expected.scores.max(axis=1))[:_OUTLINED_CELLS]
    moved[best] += np.square(outline_changes(expected, actual, best, size))
    return float(np.square(actual.scores - expected.scores).sum() + moved @ np.square(expected.scores.max(axis=1)))
