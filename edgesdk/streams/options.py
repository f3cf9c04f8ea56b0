"""The options of a stream."""

import re
from typing import Literal, NamedTuple

from edgesdk.errors import OptionError
from edgesdk.options import Count, Positive, checked

OnDrop = Literal["count", "raise"]
OnError = Literal["raise", "yield"]
TIMEOUT, DEADLINE = 5.0, 30.0


class StreamOptions(NamedTuple):
    """`Detector.stream` describes them."""

    live: bool | None
    on_drop: OnDrop
    on_error: OnError
    backlog: Count
    timeout: Positive
    deadline: Positive | None
    allow_still: bool
    harmless: str | None
    camera_size: tuple[Count, Count] | None
    bundle_size: tuple[Count, Count] | None
    """The one size of the frames that the bundle was converted with."""

    def validated(self) -> "StreamOptions":
        try:
            re.compile(self.harmless or "")
        except (re.error, TypeError) as error:
            raise OptionError(f"harmless={self.harmless!r} is not a regular expression: {error}.") from None
        kinds = StreamOptions.__annotations__
        return StreamOptions(*(checked(name, value, kinds[name]) for name, value in self._asdict().items()))
