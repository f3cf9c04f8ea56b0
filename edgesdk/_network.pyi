"""The native back end's kernels and threads. Built only for Linux on x86-64."""

from typing import NewType

import numpy as np
from numpy.typing import NDArray

_Crew = NewType("_Crew", object)
_Job = NewType("_Job", object)

def levels() -> list[tuple[str, int, int]]:
    """The name, lanes and most vectors of each level that this processor runs, from the reference to the fastest."""

def new_crew(threads: int, /) -> _Crew:
    """Starts one helper fewer than `threads`. They end when the crew is dropped."""

def new_job(
    steps: bytes, arena: NDArray[np.float32], constants: NDArray[np.float32], level: str, threads: int, /
) -> _Job:
    """Raises `ValueError` for a step that would reach outside the arena or the constants."""

def run(job: _Job, crew: _Crew, timed: bool = False, /) -> bytes:
    """One thread at a time for a job. If `timed`, returns each step's seconds as doubles."""
