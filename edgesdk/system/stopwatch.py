"""Where the time of one call goes."""

from time import perf_counter
from typing import Literal, get_args

Stage = Literal["preprocess", "inference", "postprocess"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._last = perf_counter()

    def lap(self, stage: Stage) -> None:
        """Book the time since the last lap to this stage."""
        now = perf_counter()
        self.seconds[stage] += now - self._last
        self._last = now
