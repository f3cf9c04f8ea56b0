"""What goes into a stream, and what comes out."""

import dataclasses
import os
import time
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple, Union

import numpy as np
from numpy.typing import NDArray

from edgesdk.detections import Detections
from edgesdk.errors import EdgeSDKError
from edgesdk.images.frame import Frame, FrameLike
from edgesdk.judged import Judged


class Tagged(NamedTuple):
    """A frame and something of the caller's, such as a trigger or encoder count, that comes back in its result."""

    frame: FrameLike
    tag: Any


@dataclasses.dataclass(frozen=True, eq=False)
class StreamResult(Judged):
    """One frame of a stream, which the caller owns."""

    index: int
    """The frame's place in its source, from 0. Dropped frames are counted."""
    dropped: int
    """Frames since the last result that were not inspected. Across a gap it is an estimate, and at least 1."""
    gap: float
    """Seconds for which the source was away since the last result."""
    tag: Any
    source: str
    """The file, or the camera's address without its secrets. Empty for the arrays of an iterable."""
    fps: float | None
    """The frame rate that a video or camera states."""
    page: int | None
    """The place of the frame, from 0, in an image file that has several."""
    _frame: Frame | None = dataclasses.field(repr=False)
    _outcome: Detections | EdgeSDKError
    time: float = dataclasses.field(default_factory=time.time)
    """When it was judged, in seconds since 1970."""
    seconds: float = 0
    """How long that took."""

    def draw(self) -> NDArray[np.uint8]:
        """An 8-bit BGR copy of the frame with the boxes on it."""
        found = self.detections
        assert self._frame is not None
        return found.draw(self._frame)


Source = Union[int, str, os.PathLike[str], Iterable[Union[FrameLike, Tagged]]]  # noqa: UP007
Results = Generator[StreamResult, None, None]


def is_one_frame(source: object) -> bool:
    """Whether what should hold many frames is a frame itself, whose rows would be taken for frames."""
    if isinstance(source, np.ndarray):
        return not (source.ndim == 4 or (source.ndim == 3 and source.shape[2] > 4))
    return isinstance(source, str | Frame | Tagged) or not isinstance(source, Iterable)
