"""A CUDA stream that does the same work again and again, as a CUDA graph where it can."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from edgesdk.runtimes.tensorrt.gpu import Gpu

logger = logging.getLogger(__name__)

# TensorRT sets itself up in its first enqueue, which cannot be captured. The self-check needs the second.
PLAIN_LAUNCHES = 2


class Stream:
    """The GPU must be current for every call."""

    def __init__(self, gpu: Gpu, cleanup: ExitStack, captures: bool = True) -> None:
        self._gpu = gpu
        # Non-blocking, or the host's work on the default stream would wait for ours, and break a capture.
        self.handle = int(gpu.call("cuStreamCreate", int(gpu.driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self._warm_ups = PLAIN_LAUNCHES
        self._may_capture = captures
        self._graph: object = None
        cleanup.callback(self._destroy)

    @property
    def replays(self) -> bool:
        return self._graph is not None

    def launch(self, enqueue: Callable[[int], None]) -> None:
        """`enqueue` puts the work on a stream: the same work, on the same addresses, every time."""
        if self._warm_ups:
            with self._gpu.setting_up():
                enqueue(self.handle)
            self._warm_ups -= 1
            return
        if self._may_capture:
            with self._gpu.undisturbed() as undisturbed:
                if undisturbed:
                    self._may_capture = False
                    self._try_capture(enqueue)
        if self.replays:
            self._gpu.call("cuGraphLaunch", self._graph, self.handle)
        else:
            enqueue(self.handle)

    def synchronize(self) -> None:
        self._gpu.call("cuStreamSynchronize", self.handle)

    def _try_capture(self, enqueue: Callable[[int], None]) -> None:
        gpu = self._gpu
        # The global mode would forbid other threads to allocate or synchronise in the meantime.
        mode = gpu.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        graph = None
        try:
            gpu.call("cuStreamBeginCapture", self.handle, mode)
            try:
                enqueue(self.handle)
            finally:
                graph = gpu.call("cuStreamEndCapture", self.handle)
            self._graph = gpu.call("cuGraphInstantiate", graph, 0)
        except RuntimeError as error:
            logger.warning("Running without a CUDA graph, which is a little slower: %s.", error)
        finally:
            if graph is not None:
                gpu.undo("cuGraphDestroy", graph)

    def _destroy(self) -> None:
        self._gpu.undo("cuStreamSynchronize", self.handle)
        if self.replays:
            self._gpu.undo("cuGraphExecDestroy", self._graph)
        self._gpu.undo("cuStreamDestroy", self.handle)
