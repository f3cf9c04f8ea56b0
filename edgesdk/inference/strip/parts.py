"""What goes into `Detector.strip` beside frames, and what comes out."""

import dataclasses
import time
from typing import Any, NamedTuple

from numpy.typing import NDArray

from edgesdk.detections import Detections
from edgesdk.errors import EdgeSDKError
from edgesdk.images.frame import Frame


class LostRows(NamedTuple):
    """Stands for rows of a strip that the camera did not deliver."""

    rows: int


@dataclasses.dataclass(frozen=True, eq=False)
class StripPart:
    """Some rows of a strip, and the defects that are complete in them. The rows of two parts may overlap."""

    first_row: int
    rows: int
    bundle_id: str
    _frame: Frame | None = dataclasses.field(repr=False)
    _outcome: Detections | EdgeSDKError
    time: float = dataclasses.field(default_factory=time.time)
    """When it was judged, in seconds since 1970."""

    @property
    def error(self) -> EdgeSDKError | None:
        """Why these rows were not inspected."""
        return self._outcome if isinstance(self._outcome, EdgeSDKError) else None

    @property
    def uninspected_rows(self) -> int:
        return self.rows if self.error else 0

    @property
    def detections(self) -> Detections:
        """With y counted from `first_row`. Raises `error` if there is one, so that a gap cannot be read as clean."""
        if isinstance(self._outcome, EdgeSDKError):
            raise self._outcome
        return self._outcome

    @property
    def frame(self) -> NDArray[Any] | None:
        """The pixels of these rows, which cannot be written to. None if they were not inspected."""
        return self._frame.as_given() if self._frame else None

    def crops(self, margin: float = 0.1) -> list[NDArray[Any]]:
        """The pixels of each defect."""
        found = self.detections
        assert self._frame is not None
        return found.crops(self._frame, margin)
