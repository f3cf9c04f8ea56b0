"""The options of a stream."""

from typing import Literal, NamedTuple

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

    def validated(self) -> "StreamOptions":
        kinds = StreamOptions.__annotations__
        return StreamOptions(*(checked(name, value, kinds[name]) for name, value in self._asdict().items()))
