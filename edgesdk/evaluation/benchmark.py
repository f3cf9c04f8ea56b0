"""Timing a bundle on this machine, from frame in to boxes out."""

import itertools
import json
import logging
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from edgesdk.bundle import Bundle, read_bundle
from edgesdk.bundle.manifest import Cost, Precision
from edgesdk.bundle.probe import probe_pixels
from edgesdk.detector import Detector
from edgesdk.errors import BackendError, SelfCheckError
from edgesdk.evaluation import first_result
from edgesdk.evaluation.doctor import describe_machine
from edgesdk.images.frame import Frame, FrameLike, as_frame
from edgesdk.inference.views import Views
from edgesdk.options import Count, Positive, checked
from edgesdk.runtimes import open_runtime
from edgesdk.system.arrays import Size
from edgesdk.system.processes import start_module
from edgesdk.system.stopwatch import STAGES, Stopwatch

logger = logging.getLogger(__name__)

_WARM_UP_RUNS = 5


class Latency(Struct, frozen=True):
    """In milliseconds."""

    p50: float
    p90: float
    p99: float
    max: float

    @classmethod
    def of(cls, milliseconds: Sequence[float]) -> "Latency":
        return cls(*np.percentile(milliseconds, [50, 90, 99, 100]).round(3).tolist())


class Benchmark(Struct, frozen=True, kw_only=True):
    backend: str
    device: str
    precision: Precision
    input_size: tuple[int, int]
    frame_size: tuple[int, int]
    generated_frames: bool
    runs: int
    interval_s: float | None = None
    """From the start of one run to that of the next. None if they follow at once."""
    boxes_per_frame: float
    latency_ms: dict[str, Latency]
    """For each stage, and the `total`."""
    total_ms: list[float]
    """Every run."""
    throughput_fps: float
    """Through `predict_batch`."""
    cold_start_s: float
    """From the start of a new process to its first result, with the compiled model in the cache."""
    peak_memory_mb: float
    """Of that process."""
    source_cost: Cost
    cost: Cost
    machine: dict[str, str]
    step_downs: tuple[str, ...] = ()
    """As `Detector` has them."""


def benchmark(
    bundle: Path,
    frames: Sequence[FrameLike] = (),
    *,
    runs: int = 100,
    frame_size: tuple[int, int] | None = None,
    interval: float | None = None,
    **options: Any,
) -> Benchmark:
    """With no frames, a generated one of `frame_size` is used. The options are those of `Detector`.

    With `interval`, a frame comes every so many seconds, as from a triggered camera.
    """
    checked("interval", interval, Positive | None)
    checked("runs", runs, Count)
    if not frames:
        options["check_exposure"] = False  # a generated frame is like none of the user's
    with Detector(bundle, **options) as detector:
        manifest = detector.bundle.manifest
        input_size = (manifest.geometry.width, manifest.geometry.height)
        # Decoded beforehand: a camera delivers arrays.
        pool = [detector.read(frame) for frame in frames] or [_generated_frame(detector, frame_size)]
        sequence = list(itertools.islice(itertools.cycle(pool), runs))
        for frame in sequence[:_WARM_UP_RUNS]:
            detector.predict(frame)
        times, boxes = time_each(detector, sequence, interval or 0)

        detector.predict_batch(sequence[:_WARM_UP_RUNS])
        start = time.perf_counter()
        detector.predict_batch(sequence)
        throughput = runs / (time.perf_counter() - start)

    cold_start, peak_memory = _first_result(bundle, options, pool[0])
    return Benchmark(
        backend=detector.backend,
        device=detector.device,
        precision=detector.precision,
        input_size=input_size,
        frame_size=pool[0].size,
        generated_frames=not frames,
        runs=runs,
        interval_s=interval,
        boxes_per_frame=round(boxes / runs, 1),
        latency_ms={stage: Latency.of(milliseconds) for stage, milliseconds in times.items()},
        total_ms=np.round(times["total"], 3).tolist(),
        throughput_fps=round(throughput, 1),
        cold_start_s=round(cold_start, 3),
        peak_memory_mb=round(peak_memory / 1e6, 1),
        source_cost=manifest.source_cost,
        cost=manifest.cost,
        machine=describe_machine(),
        step_downs=detector.step_downs,
    )


def benchmark_precisions(bundle: Path, frames: Sequence[FrameLike] = (), **options: Any) -> list[Benchmark]:
    """The default precision, then the bundle's others for that back end. Only one, if the options name it."""
    first = benchmark(bundle, frames, **options)
    if options.get("precision"):
        return [first]
    held, runtime = read_bundle(bundle), open_runtime(first.backend, options.get("device"))
    others = [each for each in runtime.precisions if each != first.precision and runtime.main_graph(held, each)]
    options.pop("precision", None)
    results = [first]
    for each in others:
        try:
            results.append(benchmark(bundle, frames, precision=each, **options))
        except (BackendError, SelfCheckError) as error:
            logger.warning("%s was not timed. %s", each.upper(), str(error))
    return results


def int8_speedup(bundle: Path | Bundle, frames: Sequence[FrameLike] = (), **options: Any) -> tuple[float, Precision]:
    """How many times faster INT8 is than the precision that would run without it, which is returned too."""
    options |= {"check_exposure": False, "precision": "int8"}
    with Detector(bundle, **options) as fast:
        options |= {"precision": None, "device": options.get("device") or ("CPU" if fast.device == "CPU" else None)}
        with Detector(fast.bundle.with_manifest(precision="fp32"), **options) as slow:
            pool = [fast.read(frame) for frame in frames] or [_generated_frame(fast)] * 9
            # A whole turn for each: the other's threads spin for a while after their last frame.
            turns = [[np.median(time_each(each, pool)[0]["total"]) for each in (slow, fast)] for _ in range(3)]
    return float(np.median([float_ms / int8_ms for float_ms, int8_ms in turns])), slow.precision


def warn_if_int8_is_slower(speedup: float, other: Precision) -> None:
    if speedup < 1:
        logger.warning(
            "INT8 is slower than %s on this machine: it takes %.2f times as long. Use the precision %s here.",
            *(other.upper(), 1 / speedup, other),
        )


def _generated_frame(detector: Detector, size: Size | None = None) -> Frame:
    size = size or Views(detector.bundle.manifest, detector.settings).usual_size
    return as_frame(probe_pixels((3, size[1], size[0])).transpose(1, 2, 0).copy())


def time_each(detector: Detector, frames: Sequence[Frame], interval: float = 0) -> tuple[dict[str, list[float]], int]:
    times: dict[str, list[float]] = {stage: [] for stage in (*STAGES, "total")}
    boxes, start = 0, time.perf_counter()
    for frame in frames:
        if interval:
            time.sleep(max(start + interval - time.perf_counter(), 0))
        start, stopwatch = time.perf_counter(), Stopwatch()
        boxes += len(detector.predict(frame, stopwatch=stopwatch))
        times["total"].append(1000 * (time.perf_counter() - start))
        for stage, seconds in stopwatch.seconds.items():
            times[stage].append(1000 * seconds)
    return times, boxes


def _first_result(bundle: Path, options: Mapping[str, Any], frame: Frame) -> tuple[float, int]:
    with tempfile.TemporaryDirectory(prefix="edgesdk-") as folder:
        np.save(Path(folder, "frame.npy"), frame.pixels)
        Path(folder, "detector.json").write_text(json.dumps({"bundle": os.fspath(bundle), **options}))
        # It keeps this working folder, so that a relative path, such as that of the cache, means the same there.
        environment, start = os.environ | {first_result.FOLDER_VARIABLE: folder}, time.perf_counter()
        with start_module(first_result.__name__, environment, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout is not None
            peak_memory = process.stdout.readline()
            seconds = time.perf_counter() - start
    if not peak_memory:
        raise BackendError(f"The process that measures the cold start ended with status {process.returncode}.")
    return seconds, int(peak_memory)
