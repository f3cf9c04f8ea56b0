"""The NVIDIA machines that tests run on: a doubled one anywhere, and a real one where there is one."""

import contextlib
import functools
import gc
import logging
import sys
from types import SimpleNamespace

import pytest

from edgesdk import BackendError
from edgesdk.runtimes import open_runtime
from edgesdk.runtimes.tensorrt import gpu, library, system

VERSIONS = {"8.6": "8.6.1", "10.3": "10.3.0", "11.4": "11.4.0.106", "rtx": "1.7.1.116"}


@contextlib.contextmanager
def doubled(*cards, version="10.3"):
    """Put the doubles in place of the driver and TensorRT. On leaving, nothing may be misused or left over."""
    pytest.importorskip("onnxruntime", reason="the double of TensorRT computes with ONNX Runtime")
    from tests.runtimes.tensorrt.driver_double import DriverDouble
    from tests.runtimes.tensorrt.tensorrt_double import TensorRtDouble

    driver = DriverDouble(*cards)
    trt = TensorRtDouble(driver, VERSIONS.get(version, version))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cuda.bindings.driver", driver)
        for name in library.MODULES:
            patch.setitem(sys.modules, name, trt if name == trt.__name__ else None)
        patch.setattr(system, "has_nvidia_gpu", lambda: True)
        patch.setattr(gpu, "_shared_gpu", functools.cache(gpu.Gpu))
        patch.setattr(library, "shared_library", functools.cache(library.Library))
        patch.setattr(logging, "_logRecordFactory", _record_without_arguments)
        yield SimpleNamespace(driver=driver, trt=trt)
    if leftovers(driver, trt):
        gc.collect()
    assert not driver.violations, driver.violations
    assert not driver.contexts, "a context was left current"
    assert not leftovers(driver, trt), leftovers(driver, trt)


def _record_without_arguments(*arguments, **options):
    """pytest keeps log records. An exception among their arguments would keep its frames' views of pinned memory."""
    record = logging.LogRecord(*arguments, **options)
    record.msg, record.args = record.getMessage(), None
    return record


def leftovers(driver, trt):
    return [each.kind for each in driver.live.values()] + [type(each).__name__ for each in trt._objects]


def real_gpu():
    try:
        return gpu.open_gpu(0)
    except BackendError as error:
        pytest.skip(f"needs a CUDA device: {error}")


def real_tensorrt():
    if not system.has_nvidia_gpu():
        pytest.skip("needs an NVIDIA GPU and TensorRT")
    try:
        return open_runtime("tensorrt")
    except BackendError as error:
        pytest.skip(f"needs a CUDA device and TensorRT: {error}")
