"""The page of `compare`."""

from collections.abc import Sequence
from pathlib import Path

from edgesdk.bundle.summary import describe_by_class
from edgesdk.detector import Detector
from edgesdk.evaluation.agreement import has_counterpart
from edgesdk.evaluation.changes import ChangedFrame, Compared
from edgesdk.reports.pictures import Mark, marks_against_labels, marks_of, picture_of
from edgesdk.reports.writing import Verdict, name_of_set, render

_SHOWN_FRAMES = 12


def write_changes_page(path: Path, bundles: Sequence[tuple[Path, Detector]], data: Path, compared: Compared) -> None:
    """`bundles` are the old one and the new one."""
    changes = compared.changes
    identity = [
        (
            f"{which} bundle",
            f"{file.name}, id {side.bundle_id}. "
            f"Thresholds: {describe_by_class(detector.settings.conf, detector.names)}. "
            f"{side.median_ms:g} ms a frame, in {side.precision.upper()} on {side.backend}.",
        )
        for which, (file, detector), side in zip(("Old", "New"), bundles, (changes.old, changes.new), strict=True)
    ]
    identity.append(("Frames", f"{changes.frames} from {name_of_set(data)}"))
    pairs = []
    for frame in compared.frames[:_SHOWN_FRAMES]:
        sides = zip(_marks(frame, compared), bundles, strict=True)
        pairs.append((frame, *(picture_of(frame.sample, marks, side.settings.bit_depth) for marks, (_, side) in sides)))
    render(
        path,
        "changes.html",
        "Change of bundle",
        Verdict(compared.outcome, [changes.verdict]),
        bundle_id=f"{changes.new.bundle_id} in place of {changes.old.bundle_id}",
        identity=identity,
        changes=changes,
        pairs=pairs,
        also_worse=[frame for frame in compared.frames[_SHOWN_FRAMES:] if frame.worse_as],
    )


def _marks(frame: ChangedFrame, compared: Compared) -> tuple[list[Mark], list[Mark]]:
    """For the old bundle's picture, and for the new one's."""
    if compared.changes.has_labels:
        return (
            marks_against_labels(frame.old, frame.sample, compared.names),
            marks_against_labels(frame.new, frame.sample, compared.names, frame.is_lost),
        )
    is_kept = has_counterpart(frame.new, frame.old)
    changed = marks_of(frame.old[frame.is_lost], "lost") + marks_of(frame.new[~is_kept], "added")
    return marks_of(frame.old, "found"), changed + marks_of(frame.new[is_kept], "kept")
