"""What goes into `Detector.strip` beside frames, and what comes out."""

import dataclasses
import time
from typing import NamedTuple

from edgesdk.detections import Detections
from edgesdk.errors import EdgeSDKError, FrameError
from edgesdk.images.frame import Frame
from edgesdk.judged import Judged


class LostRows(NamedTuple):
    """Stands for rows of a strip that the camera did not deliver."""

    rows: int


class LostRowsError(FrameError):
    """Some rows of a strip never came."""


@dataclasses.dataclass(frozen=True, eq=False)
class StripPart(Judged):
    """Some rows of a strip, and the defects that are complete in them. Their y counts from `first_row`."""

    first_row: int
    rows: int
    bundle_id: str
    _frame: Frame | None = dataclasses.field(repr=False)
    _outcome: Detections | EdgeSDKError
    has_open_defects: bool = False
    """Something was seen in these rows that is not complete yet, so they are not known to be clean."""
    time: float = dataclasses.field(default_factory=time.time)
    """When it was judged, in seconds since 1970."""

    @property
    def uninspected_rows(self) -> int:
        return self.rows if self.error else 0
