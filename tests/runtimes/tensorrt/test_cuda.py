"""Our CUDA code around a stand-in engine that only copies. `pytest -m gpu` runs it on a real GPU, with no TensorRT."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from edgesdk.bundle.manifest import Graph, Tensor
from edgesdk.inference.top_cells import TOP_CELLS_OUTPUTS
from edgesdk.runtimes.tensorrt.gpu import open_gpu
from edgesdk.runtimes.tensorrt.memory import TensorSpec
from edgesdk.runtimes.tensorrt.slot import TensorRtSlot
from edgesdk.runtimes.tensorrt.stream import PLAIN_LAUNCHES
from tests.runtimes.tensorrt.machines import doubled, real_gpu

BYTES = 3 * 512 * 512
GRAPH = Graph("detector", "fp32", Tensor("pixels", (1, 3, 512, 512)), (Tensor("dense", (BYTES // 4,)),))


class CopyingContext:
    """Each output receives the input's first bytes."""

    def __init__(self, gpu, specs, capturable):
        self.gpu, self.specs, self.capturable, self.addresses = gpu, specs, capturable, {}

    def set_tensor_address(self, name, address):
        self.addresses[name] = address

    def execute_async_v3(self, stream):
        for name in self.specs.keys() - {"pixels"}:
            size = 4 * self.specs[name].shape[0]
            self.gpu.call("cuMemcpyDtoDAsync", self.addresses[name], self.addresses["pixels"], size, stream)
        if not self.capturable:
            self.gpu.call("cuStreamSynchronize", stream)


def open_slot(gpu, shortlist=False, capturable=True):
    specs = {"pixels": TensorSpec(GRAPH.input.shape, "uint8"), "dense": TensorSpec((BYTES // 4,), "float32")}
    specs |= dict.fromkeys(TOP_CELLS_OUTPUTS if shortlist else (), TensorSpec((25,), "float32"))
    engine = SimpleNamespace(
        specs=specs,
        library=SimpleNamespace(require=lambda result, failure: result),
        create_context=lambda: CopyingContext(gpu, specs, capturable),
    )
    return TensorRtSlot(gpu, engine, GRAPH)


def round_trips(slot, count=PLAIN_LAUNCHES + 3, seed=0):
    random = np.random.default_rng(seed)
    for _ in range(count):
        slot.input.reshape(-1)[:] = np.frombuffer(sent := random.bytes(BYTES), np.uint8)
        outputs = slot.run()
        assert all(part.tobytes() == sent[:100] for part in getattr(outputs, "extras", {}).values())
        assert outputs["dense"].tobytes() == sent
    return slot.stream.replays


@pytest.fixture(params=["double", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    if request.param == "real":
        yield real_gpu()
        return
    with doubled():
        yield open_gpu(0)


@pytest.mark.parametrize("mapped", [False, True], ids=["copied", "mapped"])
@pytest.mark.parametrize("shortlist", [False, True], ids=["dense", "shortlist"])
def test_bytes_come_back_by_plain_enqueue_and_by_replay(gpu, mapped, shortlist):
    gpu = copy.copy(gpu)
    gpu.integrated = mapped  # a discrete card maps memory too, only slowly
    slot = open_slot(gpu, shortlist)
    assert not round_trips(slot, PLAIN_LAUNCHES)
    assert round_trips(slot, seed=1)
    slot.close()


def test_a_failed_capture_leaves_a_working_stream(gpu, caplog):
    slot = open_slot(gpu, capturable=False)
    assert not round_trips(slot)
    assert "without a CUDA graph" in caplog.text
    slot.close()


def test_threads_capture_and_replay_while_others_allocate_and_free(gpu, caplog):
    def work(seed):
        slot = open_slot(gpu, shortlist=True)
        round_trips(slot, seed=seed)
        slot.close()

    caplog.set_level("WARNING", "edgesdk")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))
    assert not caplog.text


def test_slots_leave_no_memory_even_when_closed_in_flight(gpu):
    def free_after(slots):
        for _ in range(slots):
            slot = open_slot(gpu, shortlist=True)
            round_trips(slot, PLAIN_LAUNCHES + 1)
            with gpu.current():
                slot.stream.launch(slot._enqueue)
            slot.close()
        gc.collect()
        with gpu.current():
            return gpu.call("cuMemGetInfo")

    before = free_after(2)
    # Leaking one buffer of each slot would cost 22 MB. The driver itself allocates in pages of 2 MB.
    assert before - free_after(30) <= 4 << 20
