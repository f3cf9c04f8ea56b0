"""The installed TensorRT. Every difference between 8.6, 10, 11 and TensorRT for RTX is in this file."""

import collections
import functools
import importlib
import logging
from typing import Any

from edgesdk.errors import BackendError, reported_as
from edgesdk.runtimes.tensorrt.gpu import Gpu
from edgesdk.runtimes.tensorrt.system import is_jetson
from edgesdk.system.machine import package_versions

logger = logging.getLogger(__name__)

MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
_FOREIGN_PLAN = "across different models of devices"
_NODE_ANNOUNCEMENT = "Parsing node: "


def open_library() -> "Library":
    for name in MODULES:
        try:
            return shared_library(importlib.import_module(name))
        except (ImportError, OSError) as error:
            if not (isinstance(error, ModuleNotFoundError) and error.name == name):
                raise BackendError(f"{name} is installed but does not load: {error}. Install it again.") from error
    on_jetson = "Run sudo apt install nvidia-jetpack, and make the virtual environment with --system-site-packages."
    raise BackendError(f"TensorRT is not installed. {on_jetson if is_jetson() else 'Run: pip install tensorrt'}")


class Progress:
    """How far a build has come, and the way to stop it."""

    step = ""
    cancelled = False


class Library:
    def __init__(self, trt: Any) -> None:
        self.trt = trt
        self.is_rtx = "rtx" in trt.__name__
        """TensorRT for RTX times no kernels in a build. It compiles them when a context is made."""
        self.version = f"{trt.__version__} for RTX" if self.is_rtx else trt.__version__
        release = tuple(map(int, trt.__version__.split(".")[:2]))
        if not self.is_rtx and release < (8, 6):
            raise BackendError(f"TensorRT {self.version} is too old. Install 8.6 or later; on Jetson, JetPack 6.")
        self._is_legacy = not self.is_rtx and release < (10, 0)
        # Version 10 dropped Pascal, and 10.5 Volta.
        self._lowest_capability = 75 if self.is_rtx or release >= (10, 5) else 70 if release >= (10, 0) else 60
        self._errors: collections.deque[str] = collections.deque(maxlen=3)
        self._last_node = ""
        self.logger = _subclass(trt.ILogger, log=self._log)

    def check_usable(self, gpu: Gpu) -> None:
        """Raise now what would otherwise stop the first build, so that `auto` can skip this GPU."""
        if int(gpu.capability) < self._lowest_capability:
            raise BackendError(f"TensorRT {self.version} no longer supports the {gpu.name}. Install an older TensorRT.")
        package = "tensorrt-rtx" if self.is_rtx else "tensorrt"
        builds = [f"{package}-cu{major}-libs" for major in (12, 13)]
        if gpu.cuda_version.startswith("12.") and list(package_versions(*builds)) == builds[1:]:
            raise BackendError(
                f"This TensorRT is built for CUDA 13, and the driver offers {gpu.cuda_version}. Update the driver, or "
                f"install {package}-cu12 in its place."
            )
        with reported_as(BackendError, f"TensorRT {self.version} does not start on the {gpu.name}"), gpu.setting_up():
            self.create(self.trt.Runtime)

    def create(self, kind: Any) -> Any:
        try:
            made = kind(self.logger)
        except TypeError:  # the binding's word for a null pointer
            made = None
        return self.require(made, "TensorRT cannot start on this GPU and driver")

    def require(self, result: Any, failure: str) -> Any:
        """TensorRT fails by returning None or False, and tells only its logger why."""
        if result is None or result is False:
            reasons = " ".join(self._errors.copy())
            self._errors.clear()
            raise RuntimeError(f"{failure}. {reasons}".strip(". "))
        return result

    def create_network(self, builder: Any) -> Any:
        flags = self.trt.NetworkDefinitionCreationFlag
        return builder.create_network(1 << int(flags.EXPLICIT_BATCH if self._is_legacy else flags.STRONGLY_TYPED))

    def failed_node(self, error: Any) -> str:
        """The name and operator of the node that a parser error is about, if it is about one."""
        if error.node() < 0:
            return ""
        return self._last_node if self._is_legacy else f"{error.node_name()} [{error.node_operator()}]"

    def configure(self, config: Any, network: Any, capability: str, progress: Progress) -> None:
        """Make the engine compute each operator in the type that the graph gives it."""
        config.clear_flag(self.trt.BuilderFlag.TF32)
        if self._is_legacy:
            self._imitate_strong_typing(config, network)
        else:
            config.progress_monitor = self._monitor(progress)
        if self.is_rtx:  # its default leaves out the RTX 20 series
            targets = self.trt.ComputeCapability
            config.num_compute_capabilities = 1
            target = getattr(targets, f"SM{capability}", targets.CURRENT)
            self.require(config.set_compute_capability(target, 0), "TensorRT for RTX does not support this GPU")

    def _imitate_strong_typing(self, config: Any, network: Any) -> None:
        """Before version 10, the FP16 flag frees every layer to use FP16, so the FP32 ones are pinned."""
        flags, kinds, types = self.trt.BuilderFlag, self.trt.LayerType, self.trt.DataType
        casts = (kinds.CAST, kinds.IDENTITY)
        never_pinned = (*casts, kinds.CONSTANT, kinds.SHAPE, kinds.QUANTIZE, kinds.DEQUANTIZE)
        half: set[str] = set()
        quantised: set[str] = set()
        single = []
        for layer in map(network.get_layer, range(network.num_layers)):
            inputs = [tensor for tensor in map(layer.get_input, range(layer.num_inputs)) if tensor is not None]
            outputs = list(map(layer.get_output, range(layer.num_outputs)))
            sources = {tensor.name for tensor in inputs}
            reads_floats = types.FLOAT in [tensor.dtype for tensor in inputs]
            # A weakly typed network need not report FP16 beyond the cast, so it is followed from there.
            if types.HALF in [tensor.dtype for tensor in outputs] or (sources & half and layer.type not in casts):
                half.update(tensor.name for tensor in outputs if tensor.dtype in (types.HALF, types.FLOAT))
            elif layer.type == kinds.DEQUANTIZE:
                quantised.add(outputs[0].name)
            elif reads_floats and layer.type not in never_pinned and not sources & quantised:
                single.append(layer)
        if quantised:
            config.set_flag(flags.INT8)
        if half:
            config.set_flag(flags.FP16)
            # An INT8 convolution swallows the activation after it, pinned or not.
            config.set_flag(flags.PREFER_PRECISION_CONSTRAINTS if quantised else flags.OBEY_PRECISION_CONSTRAINTS)
            for layer in single:
                layer.precision = types.FLOAT
                if layer.get_output(0).dtype == types.FLOAT:
                    layer.set_output_type(0, types.FLOAT)

    def _monitor(self, progress: Progress) -> Any:
        lengths: dict[str, int] = {}

        def phase_start(phase: str, parent: str | None, steps: int) -> None:
            lengths[phase] = steps

        def step_complete(phase: str, step: int) -> bool:
            progress.step = f"{phase}, step {step + 1} of {lengths.get(phase)}"
            return not progress.cancelled

        return _subclass(
            self.trt.IProgressMonitor, phase_start=phase_start, step_complete=step_complete, phase_finish=lambda _: None
        )

    def _log(self, severity: Any, message: str) -> None:
        failed = int(severity) <= int(self.trt.ILogger.Severity.ERROR)
        if failed:
            self._errors.append(message)
        elif _NODE_ANNOUNCEMENT in message:
            self._last_node = message.partition(_NODE_ANNOUNCEMENT)[2]
        noteworthy = int(severity) <= int(self.trt.ILogger.Severity.WARNING)
        level = logging.WARNING if _FOREIGN_PLAN in message else logging.INFO if noteworthy else logging.DEBUG
        logger.log(level, "TensorRT: %s", message)


# TensorRT keeps the first logger that it is given for the life of the process.
shared_library = functools.cache(Library)


def _subclass(interface: Any, **methods: Any) -> Any:
    """An object that TensorRT can call back."""
    return type(interface.__name__, (interface,), {name: staticmethod(method) for name, method in methods.items()})()
