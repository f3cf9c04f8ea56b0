"""Whether a new bundle may take the place of one that is running."""

from collections import Counter, deque
from typing import NamedTuple

from edgesdk.errors import BundleError, FrameError, OptionError
from edgesdk.images.frame import Frame
from edgesdk.inference.views import Views
from edgesdk.system.arrays import Size

_REMEMBERED, _OFTEN = 16, 3


class Form(NamedTuple):
    """Of a frame, or of a chunk of a strip."""

    size: Size
    is_deep: bool
    is_chunk: bool = False


class RecentFrames:
    def __init__(self, is_strip: bool = False) -> None:
        self._is_strip = is_strip
        self._seen: deque[tuple[Size, int]] = deque(maxlen=_REMEMBERED)

    def note(self, frame: Frame) -> Frame:
        self._seen.append((frame.size, frame.pixels.itemsize))
        return frame

    def usual(self) -> set[Form]:
        """One odd frame, such as a test by hand, is not what the line gives."""
        counts = Counter(
            Form((width, 1 if self._is_strip else height), sample_bytes > 1, self._is_strip)
            for (width, height), sample_bytes in self._seen.copy()
        )
        commonest = sorted(counts, key=lambda form: (counts[form], form.size))[-1:]
        return {form for form, count in counts.items() if count >= _OFTEN or form in commonest}


def check_takes_over(old: Views, new: Views, forms: set[Form]) -> None:
    """The new bundle must check as much as the old one, and take the frames that it takes."""
    if missing := sorted(old.checks - new.checks):
        raise BundleError(
            f"The new bundle cannot tell {' or '.join(missing)}, and the running one can. Give it your frames with "
            "`edgesdk configure --data`, or open the detector with check_exposure=False (--no-check-exposure)."
        )
    # Without a stored depth, each deep frame has stated its own.
    loses_depth = old.settings.bit_depth and not new.settings.bit_depth
    for form in (form for form in forms if not _refusal(old, form)):
        reason = "They have 16-bit samples, and it has no bit_depth." if form.is_deep and loses_depth else ""
        if reason := reason or _refusal(new, form):
            raise BundleError(f"The new bundle cannot inspect the frames that the old one gets. {reason}")


def _refusal(views: Views, form: Form) -> str:
    try:
        views.of(form.size, form.is_chunk)
    except (FrameError, OptionError) as error:
        return str(error)
    return ""
