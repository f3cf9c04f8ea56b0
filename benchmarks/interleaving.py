"""Timing several tools in turn, so that whatever the machine does to one it does to all."""

import contextlib
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")

# Thread pools spin for a while after their last job, at the next tool's cost.
_SETTLING_SECONDS = 0.05


def interleaved_ms(
    tools: Mapping[Key, Callable[[Item], object]], items: Sequence[Item], rounds: int
) -> dict[Key, float]:
    """For each tool, the median over the rounds of its mean time for an item."""
    means: dict[Key, list[float]] = {key: [] for key in tools}
    for _ in range(rounds):
        for key, tool in tools.items():
            time.sleep(_SETTLING_SECONDS)
            for item in items[:2]:
                tool(item)
            start = time.perf_counter()
            for item in items:
                tool(item)
            means[key].append(1000 * (time.perf_counter() - start) / len(items))
    return {key: statistics.median(each) for key, each in means.items()}


def triggered_ms(
    tools: Mapping[Key, Callable[[Item], object]], items: Sequence[Item], rounds: int, interval: float
) -> dict[Key, list[float]]:
    """For each tool, the time of every call, when one starts every `interval` seconds."""
    times: dict[Key, list[float]] = {key: [] for key in tools}
    start = time.perf_counter()
    for item, (key, tool) in itertools.product([*items] * rounds, tools.items()):
        time.sleep(max(start + interval - time.perf_counter(), 0))
        start = time.perf_counter()
        tool(item)
        times[key].append(1000 * (time.perf_counter() - start))
    return times


@contextlib.contextmanager
def busy_neighbour() -> Iterator[None]:
    """Another program, which keeps one core busy."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()
