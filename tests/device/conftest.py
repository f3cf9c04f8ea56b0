import pytest

from edgesdk import Detector, _native
from tests.support import COLOURS, need_native
from tests.tensorrt.machines import doubled, real_tensorrt


@pytest.fixture(
    params=[
        "native",
        "openvino",
        "onnxruntime",
        "tensorrt-double",
        pytest.param("tensorrt", marks=pytest.mark.tensorrt),
    ]
)
def backend(request):
    """Every test that takes this is part of the suite that all back ends must pass."""
    if request.param == "tensorrt-double":
        with doubled():
            yield "tensorrt"
        return
    if request.param == "tensorrt":
        real_tensorrt()
    elif request.param == "native":
        need_native()
    else:
        pytest.importorskip(request.param)
    yield request.param


@pytest.fixture
def detector(backend):
    with Detector(COLOURS, backend=backend, precision="fp32") as opened:
        yield opened


@pytest.fixture(params=_native.simd_levels())
def simd(request):
    _native.use_simd(request.param)
    yield request.param
    _native.use_simd(_native.simd_levels()[-1])
