"""What became of one frame, or of some rows of a strip."""

from typing import NamedTuple

from edgesdk.detections import Detections
from edgesdk.images.frame import Frame
from edgesdk.inference.strip.parts import StripPart
from edgesdk.judged import Judged
from edgesdk.server.models import Model


class Verdict(NamedTuple):
    model: Model | None
    """None if the request named no model that the server has."""
    part: str | None
    outcome: Detections | Exception
    frame: Frame | bytes | None = None
    """Bytes are a body that is no frame."""
    seconds: float = 0
    rows: StripPart | None = None

    @property
    def model_name(self) -> str:
        return self.model.name if self.model else ""

    @property
    def result(self) -> str:
        if isinstance(self.outcome, Exception):
            return "refused"
        return "defective" if len(self.outcome) else "open" if self.rows and self.rows.has_open_defects else "clean"


def verdict_of(judged: Judged, model: Model, part: str | None, seconds: float) -> Verdict:
    rows = judged if isinstance(judged, StripPart) else None
    return Verdict(model, part, judged.error or judged.detections, judged._frame, seconds, rows)
