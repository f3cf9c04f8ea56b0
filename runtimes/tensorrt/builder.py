"""From an ONNX model to a serialised engine."""

import concurrent.futures
import logging
import time
from contextlib import AbstractContextManager
from typing import Any, Protocol

from edgesdk.runtimes.cache import CacheEntry
from edgesdk.runtimes.tensorrt.library import Library, Progress

logger = logging.getLogger(__name__)

REPORT_EVERY_SECONDS = 10.0


class Target(Protocol):
    """What a build needs to know of a GPU."""

    name: str
    capability: str
    memory_bytes: int

    @property
    def identity(self) -> object: ...

    def setting_up(self) -> AbstractContextManager[None]: ...


def build_engine(library: Library, gpu: Target, model: bytes, uses_cache: bool = True) -> bytes:
    logger.info("Building an engine with TensorRT %s for %s. This can take minutes.", library.version, gpu.name)
    progress, start = Progress(), time.monotonic()

    def build() -> bytes:
        with gpu.setting_up():
            return _build(library, gpu, model, progress, uses_cache)

    # In a thread of its own, so that this one can report, and take Ctrl-C.
    with concurrent.futures.ThreadPoolExecutor(1, "edgesdk-tensorrt") as worker:
        try:
            building = worker.submit(build)
            while concurrent.futures.wait([building], REPORT_EVERY_SECONDS).not_done:
                logger.info("Building for %.0f s now. %s", time.monotonic() - start, progress.step)
        finally:
            progress.cancelled = True
    return building.result()


def _build(library: Library, gpu: Target, model: bytes, progress: Progress, uses_cache: bool) -> bytes:
    trt = library.trt
    builder = library.create(trt.Builder)
    network = library.create_network(builder)
    parser = trt.OnnxParser(network, library.logger)  # it owns the weights, so it outlives the build
    if not parser.parse(model):
        errors = map(parser.get_error, range(parser.num_errors))
        raise RuntimeError(
            " ".join(f"At node {library.failed_node(error) or '(none)'}: {error.desc()}" for error in errors)
        )
    config = builder.create_builder_config()
    # The default is all of the GPU's memory, which on a Jetson is all of the system's.
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, gpu.memory_bytes // 4)
    library.configure(config, network, gpu.capability, progress)
    entry = CacheEntry("kernel timings", library.version, gpu.identity, is_on=uses_cache)
    timings = None if library.is_rtx else _attach_timings(config, entry.read() or b"")
    engine = bytes(library.require(builder.build_serialized_network(network, config), "The build failed"))
    if timings is not None:
        entry.write(bytes(timings.serialize()))
    return engine


def _attach_timings(config: Any, saved: bytes) -> Any:
    """The timings of earlier builds, which shorten this one, or else an empty cache."""
    timings = config.create_timing_cache(saved)
    if timings is not None and config.set_timing_cache(timings, False):
        return timings
    return _attach_timings(config, b"") if saved else None
