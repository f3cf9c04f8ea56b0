"""What the results of streams and strips share: pixels, and either their detections or why there are none."""

from typing import Any

from numpy.typing import NDArray

from edgesdk.detections import Detections
from edgesdk.errors import EdgeSDKError
from edgesdk.images.frame import Frame


class Judged:
    _frame: Frame | None
    _outcome: Detections | EdgeSDKError

    @property
    def error(self) -> EdgeSDKError | None:
        """Why the pixels were not inspected."""
        return self._outcome if isinstance(self._outcome, EdgeSDKError) else None

    @property
    def detections(self) -> Detections:
        """Raises `error` if there is one, so that a fault cannot be read as a clean part."""
        if isinstance(self._outcome, EdgeSDKError):
            raise self._outcome
        return self._outcome

    @property
    def frame(self) -> NDArray[Any] | None:
        """The pixels as they came: BGR or grey from files and cameras. None if there are none."""
        return self._frame.as_given() if self._frame else None

    def crops(self, margin: float = 0.1) -> list[NDArray[Any]]:
        """The pixels of each defect."""
        found = self.detections
        assert self._frame is not None
        return found.crops(self._frame, margin)
