"""Which CPU back end is the fastest for a bundle on this machine. It is timed once, and remembered in the cache."""

import contextlib
import importlib.util
import logging
import os
import statistics
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, Precision
from edgesdk.errors import BackendError, InferenceError, SelfCheckError
from edgesdk.runtimes import CPU_BACKENDS, Slot, open_runtime
from edgesdk.runtimes.cache import CacheEntry
from edgesdk.system.machine import processor, usable_cores

logger = logging.getLogger(__name__)

_TURNS, _MOST_TURNS, _RUNS, _TURN_SECONDS = 3, 9, 9, 0.2
# Thread pools spin for a while after their last job, at the next one's cost.
_SETTLING_SECONDS = 0.02
# To take the first one's place, another must need less than this share of its time.
_CLEARLY_FASTER = 0.85
_LEAST_GAIN_SECONDS = 1e-4
_PACKAGES = ("edgesdk._engine", *CPU_BACKENDS)
_LIMITING_VARIABLES = ("EDGESDK_NATIVE_LEVEL", "ONEDNN_MAX_CPU_ISA")


class CpuChoice:
    def __init__(
        self, bundle: Bundle, precision: Precision | None, threads: int | None, uses_cache: bool = True
    ) -> None:
        self._bundle, self._precision, self._threads = bundle, precision, threads
        specs = (importlib.util.find_spec(package) for package in _PACKAGES)
        installed = [(spec.name, _installed_at(spec.origin)) for spec in specs if spec and spec.origin]
        machine = processor(), usable_cores(), [os.environ.get(name) for name in _LIMITING_VARIABLES]
        wanted = precision or bundle.manifest.precision
        self._entry = CacheEntry(
            "choice", bundle.manifest.checksums, wanted, threads, machine, installed, is_on=uses_cache
        )
        self._has_rivals = len(installed) > 1

    def remembered(self) -> str | None:
        return (self._entry.read() or b"").decode() or None

    def fastest(self) -> str | None:
        """None leaves the usual order. Without a cache nothing is timed, since every start would pay for it."""
        if (known := self.remembered()) or not self._has_rivals:
            return known
        with self._entry.locked() as can_remember:
            return self.remembered() or (self._measure() if can_remember else None)

    def forget(self) -> None:
        if self.remembered():
            self._entry.write(b"")

    def _measure(self) -> str | None:
        with contextlib.ExitStack() as opened:
            slots = dict(self._rivals(opened))
            times = _best_times(slots) if len(slots) > 1 else {}
        if not slots:
            return None
        best, reason = next(iter(slots)), "no other runs it"
        if times:
            best = _chosen(times)
            reason = "it is the fastest" if times[best] == min(times.values()) else "no other is clearly faster"
            reason += f" ({', '.join(f'{name} {1000 * seconds:.2f} ms' for name, seconds in times.items())})"
        logger.info("%s is the CPU back end for this bundle, since %s.", best, reason)
        self._entry.write(best.encode())
        return best

    def _rivals(self, opened: contextlib.ExitStack) -> Iterator[tuple[str, Slot]]:
        """The back ends that run the same graph as the first that is able to, so that the choice changes no result."""
        first = None
        for name in ("native", *CPU_BACKENDS):
            try:
                runtime = open_runtime(name, "CPU", self._threads)
                precision = self._precision or runtime.default_precision(self._bundle, DETECTOR)
                graph = runtime.main_graph(self._bundle, precision)
                if graph is None or graph != (first or graph):
                    continue
                executable = opened.enter_context(contextlib.closing(runtime.load(self._bundle, graph.name, precision)))
            except (InferenceError, SelfCheckError):
                if first is None:
                    return  # so that each start comes to this back end, and reports the fault
                continue
            except BackendError:
                continue
            first = graph
            yield name, opened.enter_context(executable.slot())  # it still holds the probe


def _installed_at(file: str) -> float:
    """A frozen application may unpack its files anew for each start."""
    return Path(sys.executable if getattr(sys, "frozen", False) else file).stat().st_mtime


def _chosen(times: Mapping[str, float]) -> str:
    first, fastest = next(iter(times)), min(times, key=times.__getitem__)
    is_clear = times[fastest] < min(_CLEARLY_FASTER * times[first], times[first] - _LEAST_GAIN_SECONDS)
    return fastest if is_clear else first


def _best_times(slots: Mapping[str, Slot]) -> dict[str, float]:
    """Other programs can only slow a turn down, so the best one counts. Turns that disagree call for more."""
    turns: list[dict[str, float]] = []
    while len(turns) < (_MOST_TURNS if len(set(map(_chosen, turns))) > 1 else _TURNS):
        turns.append({name: _seconds(slot) for name, slot in slots.items()})
    return {name: min(turn[name] for turn in turns) for name in slots}


def _seconds(slot: Slot) -> float:
    time.sleep(_SETTLING_SECONDS)
    times: list[float] = []
    while len(times) < _RUNS and sum(times) < _TURN_SECONDS:
        start = time.perf_counter()
        slot.run()
        times.append(time.perf_counter() - start)
    return statistics.median_low(times)
