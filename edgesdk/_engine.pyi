"""The native back end's kernels and threads."""

from typing import NewType

import numpy as np
from numpy.typing import NDArray

_ThreadPool = NewType("_ThreadPool", object)
_Job = NewType("_Job", object)

def instruction_sets() -> list[tuple[str, int, int, int, int, int, int]]:
    """The fields of an `InstructionSet`, for each that this processor runs. The fastest is last."""

def new_pool(threads: int, /) -> _ThreadPool:
    """Starts one worker fewer than `threads`. They end when the pool is dropped."""

def new_job(
    steps: bytes, arena: NDArray[np.float32], constants: NDArray[np.float32], isa: str, threads: int, /
) -> _Job:
    """Raises `ValueError` for a step that would reach outside the arena or the constants."""

def run(job: _Job, pool: _ThreadPool, timed: bool = False, /) -> bytes:
    """One thread at a time for a job. If `timed`, returns each step's seconds as doubles."""
