"""Finding the layers that INT8 harms most."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.manifest import Manifest
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.inputs.pixels import frame_pixels
from edgesdk.converters.int8.mixing import Calibrated
from edgesdk.evaluation.agreement import Cells, paired_cells
from edgesdk.system.arrays import Floats


def rank_by_harm(
    calibrated: Calibrated, manifest: Manifest, files: Sequence[Path], on_layer: Callable[[int], None]
) -> list[str]:
    """The layers, worst first, by what each does to scores and boxes when it alone is in INT8."""
    frames = [frame_pixels(file, manifest.geometry) for file in files]

    def outputs_of(model: ir.Model) -> list[Mapping[str, Floats]]:
        return list(map(Reference(model, optimize=True), frames))

    expected, harm = outputs_of(calibrated.original), {}
    for done, layer in enumerate(calibrated.layers):
        on_layer(done)
        runs = zip(expected, outputs_of(calibrated.with_int8([layer])), strict=True)
        harm[layer] = sum(_harm(*paired_cells(*pair, manifest.head, manifest.rules)) for pair in runs)
    return sorted(harm, key=harm.__getitem__, reverse=True)


def _harm(expected: Cells, actual: Cells) -> float:
    """Squared errors of scores, and of boxes relative to their size where there is a box to speak of."""
    sizes = np.tile(np.maximum(expected.boxes[:, 2:] - expected.boxes[:, :2], 1), 2)
    moved = np.square((actual.boxes - expected.boxes) / sizes).mean(axis=1)
    return float(np.square(actual.scores - expected.scores).sum() + moved @ np.square(expected.scores.max(axis=1)))
