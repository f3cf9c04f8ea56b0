"""The TensorRT runtime on the doubles. tests/device holds what it shares with every back end."""

import dataclasses
import gc
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from edgesdk import BackendError, Detector, EdgeSDKError, InferenceError
from edgesdk.bundle import Bundle, read_bundle
from edgesdk.evaluation.verify import check_device
from edgesdk.inference.top_cells import TOP_CELLS_FILE, load_graph
from edgesdk.runtimes import open_runtime
from edgesdk.runtimes.tensorrt import gpu
from tests.runtimes.tensorrt.driver_double import Card, DriverDouble
from tests.runtimes.tensorrt.machines import VERSIONS, doubled, leftovers
from tests.support import COLOURS, RED, patch_frame, plain_frame, run_cli

pytestmark = pytest.mark.usefixtures("cache")

FRAMES = [patch_frame(seed) for seed in range(4)]
PIXEL_BYTES = 3 * 128 * 96
JETSON = Card("Double Orin", (8, 7), integrated=True)


def inspect(bundle=COLOURS, frames=FRAMES, backend="tensorrt", precision="fp32", **options):
    with Detector(bundle, backend=backend, precision=precision, **options) as detector:
        return [detector.predict(frame) for frame in frames]


@pytest.fixture(scope="module")
def expected():
    """The double computes with ONNX Runtime, so the answers are that back end's to the last bit."""
    pytest.importorskip("onnxruntime")
    return inspect(backend="onnxruntime", threads=1)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("card", [Card(), JETSON], ids=["discrete", "integrated"])
def test_every_version_and_kind_of_gpu_gives_the_answers(version, card, expected):
    if version == "8.6":
        pytest.importorskip("onnx")
    with doubled(card, version=version):
        assert inspect() == expected


def test_auto_takes_the_gpu_in_fp16_and_it_verifies(machine):
    with Detector(COLOURS) as detector:
        assert (detector.backend, detector.device, detector.precision) == ("tensorrt", "cuda:0 (Double RTX)", "fp16")
        assert check_device(detector, FRAMES).passed


def traffic(machine, frame):
    with Detector(COLOURS, backend="tensorrt") as detector:
        machine.driver.bytes_moved.clear()
        machine.driver.calls.clear()
        detector.predict(frame)
        return dict(machine.driver.bytes_moved), dict(machine.driver.calls)


def test_a_frame_costs_one_launch_its_pixels_and_the_shortlist(machine):
    moved, calls = traffic(machine, FRAMES[0])
    assert calls == {"cuGraphLaunch": 1, "cuStreamSynchronize": 1, "cuCtxPushCurrent": 1, "cuCtxPopCurrent": 1}
    crowded, _ = traffic(machine, plain_frame((128, 96), RED))
    dense_bytes = 4 * 7 * (16 * 12 + 8 * 6)
    assert moved["to device"] == PIXEL_BYTES
    assert moved["to host"] < dense_bytes / 2 < dense_bytes < crowded["to host"]


def test_an_integrated_gpu_copies_nothing_and_picks_no_cells():
    with doubled(JETSON) as machine:
        assert traffic(machine, FRAMES[0])[0] == {}
    assert [b"TopK" in build.network._model for build in machine.trt._builds] == [False]


def test_more_cells_than_the_shortlist_holds_are_all_found(machine):
    options = {"frames": [plain_frame((128, 96), RED)], "nms": "none"}
    (found,) = inspect(**options)
    assert len(found) == 16 * 12 + 8 * 6
    assert [found] == inspect(backend="onnxruntime", **options)


def test_a_bundle_without_a_shortlist_runs(machine, expected):
    bundle = read_bundle(COLOURS)
    files = {name: content for name, content in bundle.files.items() if name != TOP_CELLS_FILE}
    assert inspect(Bundle(bundle.manifest, files)) == expected


def test_a_collection_in_the_middle_of_a_capture_frees_nothing_until_its_end(machine, monkeypatch, expected):
    forgotten, begin = [Detector(COLOURS, precision="fp16")], DriverDouble.cuStreamBeginCapture

    def begin_and_collect(*arguments):
        status = begin(*arguments)
        forgotten.clear()
        gc.collect()
        return status

    monkeypatch.setattr(DriverDouble, "cuStreamBeginCapture", begin_and_collect)
    assert inspect() == expected
    assert not forgotten


def test_callers_capture_their_graphs_while_others_run(machine, expected):
    with Detector(COLOURS, precision="fp32") as detector, ThreadPoolExecutor(6) as pool:
        # The scheduler decides how soon a second slot gets the frames that it needs before a capture.
        for _ in range(50):
            assert list(pool.map(detector.predict, FRAMES * 20)) == expected * 20
            if machine.driver.calls["cuGraphInstantiate"] > 1:
                break
    assert machine.driver.calls["cuStreamBeginCapture"] == machine.driver.calls["cuGraphInstantiate"] > 1
    assert machine.driver.calls["cuDevicePrimaryCtxRetain"] == 1


@pytest.mark.parametrize("size", ["multiprocessors", "l2_bytes", "bus_bits"])
def test_a_cloned_disk_does_not_run_the_engine_or_the_timings_of_another_module(size, caplog):
    for card in (JETSON, dataclasses.replace(JETSON, **{size: 8})):
        with doubled(card) as machine:
            inspect(frames=[])
        assert [build.earlier_timings for build in machine.trt._builds] == [0]
    assert "different models" not in caplog.text


def test_tensorrts_own_warning_of_a_foreign_engine_is_shown(caplog, monkeypatch):
    monkeypatch.setattr(gpu.Gpu, "identity", "the same")
    caplog.set_level("WARNING", "edgesdk")
    for card in (JETSON, dataclasses.replace(JETSON, bus_bits=64)):
        with doubled(card):
            inspect(frames=[])
    assert "different models" in caplog.text


def test_a_builder_that_does_not_start_gives_its_logged_cause(machine):
    machine.trt._failing.add("Builder")
    with pytest.raises(BackendError, match="initialization failure with error: 35"):
        inspect()


def test_an_engine_that_cannot_be_captured_is_enqueued(machine, caplog, expected):
    machine.trt._capturable = False
    assert inspect() == expected
    assert caplog.text.count("without a CUDA graph") == machine.driver.calls["cuStreamBeginCapture"] == 1


def test_a_build_neither_stalls_a_running_network_nor_meets_its_capture(machine):
    building, finish = threading.Event(), threading.Event()
    network = open_runtime("tensorrt").load(read_bundle(COLOURS), "detector", "fp32")
    machine.trt._while_building = lambda: (building.set(), finish.wait(10))
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(inspect, precision="fp16")
        assert building.wait(10)
        with network.slot(), network.slot() as new:
            for _ in range(5):
                new.run()
            assert (other.done(), new.stream.replays) == (False, False)
            finish.set()
            other.result()
            new.run()
            assert new.stream.replays
    network.close()


def test_device_picks_the_gpu_in_every_thread_and_leaves_the_hosts_choice(expected):
    with doubled(Card("First"), Card("Second")) as machine:
        machine.driver.contexts.append(0)
        with Detector(COLOURS, device="cuda:1", precision="fp32") as detector:
            assert detector.predict_batch(FRAMES) == expected
            assert (detector.device, {each.card for each in machine.driver.live.values()}) == ("cuda:1 (Second)", {1})
        assert machine.driver.contexts.pop() == 0
        with pytest.raises(BackendError, match="no GPU 2: CUDA sees 2"):
            inspect(device=2)


def test_an_upgrade_or_another_card_builds_again(caplog):
    caplog.set_level("WARNING", "edgesdk")
    builds = []
    for version, card in [("10.3", Card()), ("10.3", Card()), ("11.4", Card()), ("10.3", JETSON), ("10.3", Card())]:
        with doubled(card, version=version) as machine:
            inspect(frames=[])
            builds.append(len(machine.trt._builds))
    assert (builds, caplog.text) == ([1, 0, 1, 1, 0], "")


def test_two_starts_at_once_build_once(machine, expected):
    with ThreadPoolExecutor(2) as pool:
        assert [start.result() for start in [pool.submit(inspect), pool.submit(inspect)]] == [expected] * 2
    assert len(machine.trt._builds) == 1


def test_tensorrt_for_rtx_compiles_its_kernels_once():
    with doubled(version="rtx") as machine:
        for _ in range(2):
            network = open_runtime("tensorrt").load(read_bundle(COLOURS), "detector", "fp16")
            with network.slot(), network.slot():
                pass
            network.close()
    assert machine.trt._compilations == 1


def test_warm_spares_the_first_start(machine):
    assert json.loads(run_cli("warm", COLOURS, "--json").stdout)["backend"] == "tensorrt"
    Detector(COLOURS).close()
    assert len(machine.trt._builds) == 1


def test_close_frees_everything_at_once_and_so_does_the_collector(machine):
    gc.disable()
    try:
        with Detector(COLOURS, backend="tensorrt") as detector:
            detector.predict_batch(FRAMES)
            assert "pinned memory" in leftovers(machine.driver, machine.trt)
        assert not leftovers(machine.driver, machine.trt)
    finally:
        gc.enable()
    Detector(COLOURS, backend="tensorrt").predict(FRAMES[0])
    gc.collect()
    assert not leftovers(machine.driver, machine.trt)


def test_a_view_that_outlives_its_detector_is_still_memory(machine):
    network = load_graph(open_runtime("tensorrt"), read_bundle(COLOURS), "detector", "fp32")
    with network.slot() as slot:
        pixels, outputs = slot.input, slot.run()
    network.close()
    assert leftovers(machine.driver, machine.trt) == ["pinned memory"] * 2
    assert pixels.ctypes.data in machine.driver.live
    with pytest.raises(InferenceError, match="closed"):
        outputs["scores8"]


_RELEASES = ("cuMemFree", "cuMemFreeHost", "cuStreamDestroy", "cuGraphDestroy", "cuGraphExecDestroy")
_NEVER_REFUSED = (*_RELEASES, "cuCtxPushCurrent", "cuCtxPopCurrent", "cuStreamSynchronize", "cuStreamEndCapture")


def test_whichever_call_fails_the_answer_is_right_or_an_error_and_nothing_leaks(expected):
    errors = 0
    for doomed in itertools.count():
        with doubled() as machine:
            calls = itertools.count()

            def refuse(name, calls=calls, doomed=doomed):
                return name not in _NEVER_REFUSED and next(calls) == doomed and "CUDA_ERROR_OUT_OF_MEMORY"

            machine.driver.refuse = refuse
            try:
                assert inspect() == expected
            except EdgeSDKError as error:
                errors += "CUDA_ERROR_OUT_OF_MEMORY" in str(error)
        if next(calls) <= doomed:
            break
    assert errors > 20


@pytest.mark.parametrize(
    "method", ["deserialize_cuda_engine", "create_execution_context", "set_tensor_address", "execute_async_v3"]
)
def test_a_refusal_by_tensorrt_is_an_error_with_its_reason(machine, method):
    machine.trt._failing.add(method)
    with pytest.raises(EdgeSDKError, match=f"{method} was made to fail"):
        inspect()


def test_a_gpu_fault_is_an_error_and_never_the_previous_frames_answer(machine, expected):
    with Detector(COLOURS, backend="tensorrt", precision="fp32") as detector:
        faults = iter(["CUDA_ERROR_LAUNCH_FAILED"])
        machine.driver.refuse = lambda name: name == "cuStreamSynchronize" and next(faults, None)
        with pytest.raises(InferenceError, match="CUDA_ERROR_LAUNCH_FAILED"):
            detector.predict(FRAMES[0])
        assert detector.predict(FRAMES[1]) == expected[1]
