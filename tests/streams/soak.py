"""Four threads stream through one detector of the demo model, from sources that fail in every way we know."""

import contextlib
import ctypes
import faulthandler
import gc
import itertools
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import psutil

from edgesdk import Detections, Detector, SourceError, StreamResult, Tagged, demo
from edgesdk.evaluation.agreement import has_counterpart
from edgesdk.synthetic import steel_strip
from tests.streams.mjpeg_server import mjpeg_server

THREADS = 4
WARM_UP_ROUNDS, MEASURED_ROUNDS = 2, 10
MOST_GROWTH_MB = 5
HANG_SECONDS = 600
FAULT_EVERY = 25
CLIP = 30
"""The frames of the video, and of each connection to the camera."""

Tally = Counter[str]


class Soak:
    """Each kind of source returns its tally. `sent` and `faults` are counted where they are made."""

    def __init__(self, detector: Detector, folder: Path) -> None:
        self._detector = detector
        self._frames = [steel_strip(*demo.FRAME_SIZE, seed=seed).image for seed in range(CLIP)]
        self._expected = [detector.predict(frame) for frame in self._frames]
        self._jpegs = [cv2.imencode(".jpg", frame)[1].tobytes() for frame in self._frames]
        self._video = folder / "cut.avi"
        writer = cv2.VideoWriter(str(self._video), cv2.VideoWriter.fourcc(*"MJPG"), 25, demo.FRAME_SIZE, False)
        for frame in self._frames:
            writer.write(frame)
        writer.release()
        self._video.write_bytes(self._video.read_bytes()[: -len(self._jpegs[-1]) // 8])  # inside the last frame

    def triggered_camera(self, count: int) -> Tally:
        """Reuses its buffer, gives bad frames, and is unplugged at the end."""
        tally: Tally = Counter(faults=1)

        def source() -> Iterator[Tagged]:
            yield from self._sdk(count, tally)
            raise SourceError("unplugged")

        return self._consume(self._detector.stream(source(), on_error="yield"), tally)

    def free_running_camera(self, count: int) -> Tally:
        """Outruns the model in bursts, gives bad frames, and stalls at the end."""
        tally: Tally = Counter(faults=1)
        given_up = threading.Event()

        def source() -> Iterator[Tagged]:
            for item in self._sdk(count, tally):
                time.sleep(0.005 if item.tag % 20 < 10 else 0)
                yield item
            given_up.wait(HANG_SECONDS)

        try:
            return self._consume(self._detector.stream(source(), live=True, on_error="yield", deadline=1), tally)
        finally:
            given_up.set()

    def network_camera(self, _: int) -> Tally:
        """Sends a cut, a black and a repeated frame, hangs up, and comes back."""
        black = cv2.imencode(".jpg", np.zeros_like(self._frames[0]))[1].tobytes()
        first = [*self._jpegs[:10], self._jpegs[0][:9000], black, self._jpegs[9], *self._jpegs[10:]]
        with mjpeg_server([first, self._jpegs]) as port:
            stream = self._detector.stream(f"http://127.0.0.1:{port}/", backlog=2 * CLIP)
            with contextlib.closing(stream):
                return self._consume(itertools.islice(stream, 2 * CLIP), Counter(sent=len(first) + CLIP, faults=1))

    def truncated_video(self, _: int) -> Tally:
        return self._consume(self._detector.stream(self._video), Counter(sent=CLIP - 1, faults=1))

    def _sdk(self, count: int, tally: Tally) -> Iterator[Tagged]:
        buffer = np.empty_like(self._frames[0])
        for number in range(count):
            tally["sent"] += 1
            buffer[...] = self._frames[number % CLIP]
            bad = (None, buffer // 16, buffer.astype(np.float32), buffer[:0]) if _is_bad(number) else ()
            yield Tagged(bad[number // FAULT_EVERY % len(bad)] if bad else buffer, number)

    def _consume(self, results: Iterable[StreamResult], tally: Tally) -> Tally:
        following = 0
        try:
            for result in results:
                tally["refused" if result.error else "inspected"] += 1
                # What a camera would have sent while it was away is an estimate, and was never sent.
                tally["reported" if result.gap else "dropped"] += 1 if result.gap else result.dropped
                tally["wrong"] += result.index != following + result.dropped or not self._is_right(result)
                following = result.index + 1
        except SourceError:
            tally["reported"] += 1
        return tally

    def _is_right(self, result: StreamResult) -> bool:
        if result.tag is None:  # compressed, so the boxes may differ; every frame holds defects
            return not result.error and len(result.detections) > 0
        if result.tag != result.index or _is_bad(result.tag) != bool(result.error):
            return False
        return bool(result.error) or _same(result.detections, self._expected[result.tag % CLIP])


def _is_bad(number: int) -> bool:
    return number % FAULT_EVERY == FAULT_EVERY - 1


def _same(found: Detections, expected: Detections) -> bool:
    return len(found) == len(expected) and bool(has_counterpart(found, expected, 0.999).all())


class _MallocTotals(ctypes.Structure):
    _fields_ = [("sizes", ctypes.c_size_t * 10)]


class Usage(NamedTuple):
    resident_mb: float
    allocated_mb: float
    """What glibc has lent out, or 0 elsewhere. Resident memory also holds freed frames, which come and go."""
    threads_and_processes: int

    @classmethod
    def now(cls) -> "Usage":
        gc.collect()
        process, allocated = psutil.Process(), 0
        if sys.platform == "linux" and (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
            mallinfo.restype = _MallocTotals
            _, _, _, _, mapped, _, _, in_heaps, _, _ = mallinfo().sizes
            allocated = mapped + in_heaps
        return cls(process.memory_info().rss / 1e6, allocated / 1e6, process.num_threads() + len(process.children()))


def run(frames: int, rounds: int) -> tuple[dict[str, Tally], bool]:
    """The tally of each kind of source, and whether the soak passed. It measures the memory of this process."""
    with tempfile.TemporaryDirectory() as folder, Detector(demo.BUNDLE, check_exposure=True) as detector:
        soak = Soak(detector, Path(folder))
        kinds: list[Callable[[int], Tally]] = [soak.triggered_camera, soak.free_running_camera]
        kinds += [soak.network_camera, soak.truncated_video]
        tallies: dict[str, Tally] = {kind.__name__.replace("_", " "): Counter() for kind in kinds}
        # The triggered cameras, which drop nothing, make up the number by themselves.
        count = -(-frames // (rounds * THREADS))
        jobs = [(kind, count // 4 if kind == soak.free_running_camera else count) for kind in kinds] * THREADS
        usage, start = [], time.monotonic()
        with ThreadPoolExecutor(THREADS) as pool:
            for _ in range(WARM_UP_ROUNDS + rounds):
                faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
                done = list(pool.map(lambda job: job[0](job[1]), jobs))
                for total, tally in zip(itertools.cycle(tallies.values()), done):
                    total.update(tally)
                usage.append(Usage.now())
        faulthandler.cancel_dump_traceback_later()

    warm, *later = usage[WARM_UP_ROUNDS - 1 :]
    allocated = max(each.allocated_mb for each in later) - warm.allocated_mb
    # Freed frames move it up and down by several MB, whereas a leak lifts its floor.
    resident = min(each.resident_mb for each in later[-3:]) - warm.resident_mb
    print(f"MB allocated after each round: {', '.join(f'{each.allocated_mb:.1f}' for each in usage)}.")
    print(f"MB resident after each round: {', '.join(f'{each.resident_mb:.1f}' for each in usage)}.")
    print(f"Growth after the warm-up: {allocated:.1f} MB allocated at most; {resident:.1f} MB in the resident floor.")
    print(f"Threads and processes: {warm.threads_and_processes}, then {later[-1].threads_and_processes}.")
    print(f"{sum(tally['inspected'] for tally in tallies.values()):,} frames in {time.monotonic() - start:.0f} s.")
    # A few rounds cannot show a floor under such swings, so a short run is judged by the bytes allocated.
    growth = max(allocated, resident) if rounds >= MEASURED_ROUNDS else allocated
    return tallies, growth < MOST_GROWTH_MB and all(
        (t["sent"], t["faults"], 0) == (t["inspected"] + t["refused"] + t["dropped"], t["reported"], t["wrong"])
        for t in tallies.values()
    )
