"""Adding INT8 to a bundle, for each target whose gate it passes."""

import logging
from typing import Annotated

import msgspec
import numpy as np

from edgesdk.bundle import Bundle
from edgesdk.bundle.findings import Findings, Gate
from edgesdk.converters.inputs.samples import spread
from edgesdk.converters.int8.search import CPUS, TENSORRT, Budget, FurtherGate, Search
from edgesdk.converters.int8.splits import Splits
from edgesdk.errors import VerificationError
from edgesdk.evaluation.fingerprints import fingerprints
from edgesdk.images.exposure import measure
from edgesdk.images.frame import as_frame
from edgesdk.options import Positive, checked

logger = logging.getLogger(__name__)

MaxDrop = Annotated[float, msgspec.Meta(gt=0, le=1)]


def checked_budget(max_drop: float, time_limit: float) -> Budget:
    return Budget(checked("max_drop", max_drop, MaxDrop), checked("time_limit", time_limit, Positive))


def add_int8(
    bundle: Bundle, splits: Splits, budget: Budget, findings: Findings, further: FurtherGate | None = None
) -> Bundle:
    """Each target is gated on its own. A second stage stays in float, and the gate judges the boxes without it."""
    _check_alike(splits, bundle.manifest.settings.bit_depth)
    search = Search(bundle, splits, budget, findings.pruning, further)
    gates: list[Gate] = []
    failures: list[str] = []
    for target in (CPUS, TENSORRT):
        try:
            # OpenVINO would take any graph that names no back end, so only one that has its own gets that chance.
            backends = (target.variant,) if target is CPUS else ("tensorrt", target.variant) if failures else ()
            bundle, gate = search.run(bundle, target, backends)
            gates.append(gate)
        except VerificationError as error:
            failures.append(f"There is no INT8 for {target.name}. {error}")
    if not gates:
        raise VerificationError(f"{' '.join(failures)} No bundle was written.")
    findings.int8, findings.int8_notes = gates, [f"{failure} The bundle runs in float there." for failure in failures]
    for note in findings.int8_notes:
        findings.notes.append(note)
        logger.warning("%s", note)
    used = fingerprints([*splits.calibration, *splits.search], bundle.manifest.settings.bit_depth)
    sign_off = msgspec.structs.replace(bundle.manifest.sign_off, calibration_frames=tuple(sorted(set(used))))
    return bundle.with_manifest(precision="int8", report=findings, sign_off=sign_off)


def _check_alike(splits: Splits, bit_depth: int | None) -> None:
    """Ranges from dark or blank frames would clip real ones, in whichever layers the search left in INT8."""
    known, sample = (
        np.array([measure(as_frame(file, bit_depth=bit_depth), 1)[:2] for file in spread(files, count)])
        for files, count in ((splits.calibration, 256), (splits.gate, 32))
    )
    (darkest, flattest), (brightest, most_contrast) = known.min(axis=0), known.max(axis=0)
    is_alike = (sample >= [darkest / 2, flattest / 4]) & (sample <= [(255 + brightest) / 2, 4 * most_contrast])
    unlike = np.sum(~is_alike.all(axis=1))
    if unlike > len(sample) / 2:
        raise VerificationError(
            f"The calibration frames, such as {splits.calibration[0]}, are far from the others in brightness or "
            "contrast, so INT8 would clip real frames. No bundle was written. Give frames like those on the line."
        )
