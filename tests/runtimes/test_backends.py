"""The runtime contract, and how a detector behaves while it runs, on every back end."""

import gc
import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from edgesdk import BackendError, Detector, FrameError, InferenceError, SelfCheckError
from edgesdk.bundle import Bundle, read_bundle
from edgesdk.runtimes import open_runtime
from edgesdk.runtimes.cache import CacheEntry, cached_files
from tests.support import COLOURS, MAGENTA, RED, ROOT, patch_frame, plain_frame


def test_finds_a_patch_where_it_is(detector):
    frame = plain_frame()
    assert len(detector.predict(frame)) == 0
    frame[64:80, 160:176] = RED
    (box,) = detector.predict(frame)
    # The patch fills the cell at column 10, row 4. Its sides follow from the model's weights by hand.
    red, green, blue = np.array(RED[::-1]) / 255
    features = np.array([red, green, blue, np.sqrt(1.98 - red + green - blue)])
    sides = 1 + 0.5 * features + 0.05 * features.sum()
    assert box.class_name == "red"
    assert box.xyxy == pytest.approx((np.array([10.5, 4.5, 10.5, 4.5]) + sides * [-1, -1, 1, 1]) * 16, abs=0.01)


def test_slots_keep_their_own_tensors(backend):
    network = open_runtime(backend).load(read_bundle(COLOURS), "detector", "fp32")
    inputs = np.random.default_rng(0).integers(0, 250, (2, *network.graph.input.shape), np.uint8)
    serial = []
    for pixels in inputs:
        with network.slot() as slot:
            slot.input[...] = pixels
            serial.append(slot.run()["scores8"].copy())
    with network.slot() as first, network.slot() as second:
        for slot, pixels in zip((first, second), inputs, strict=True):
            slot.input[...] = pixels
        outputs = [slot.run() for slot in (first, second)]
        np.testing.assert_array_equal(outputs[1]["scores8"], serial[1])
        np.testing.assert_array_equal(outputs[0]["scores8"], serial[0])
    assert not np.array_equal(*serial)
    network.close()


def test_eight_threads_get_the_serial_results(detector):
    frames = [patch_frame(seed) for seed in range(40)]
    serial = [detector.predict(frame) for frame in frames]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(detector.predict, frames * 5)) == serial * 5
    assert serial[0] != serial[1]


def test_a_result_does_not_change_with_later_calls(detector):
    found = detector.predict(patch_frame(0))
    before = found.to_json()
    detector.predict(patch_frame(1))
    detector.close()
    assert found.to_json() == before
    assert all(array.flags.writeable for array in (found.xyxy, found.confidence, found.class_id, found.class_name))


def test_a_batch_is_the_serial_results_in_order(detector):
    frames = [patch_frame(seed) for seed in range(9)]
    serial = [detector.predict(frame) for frame in frames]

    def camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[...] = frame
            yield buffer

    assert detector.predict_batch(frames) == serial
    assert detector.predict_batch(np.stack(frames)) == serial
    assert detector.predict_batch(camera()) == serial
    assert detector.predict_batch([]) == []


def test_a_bad_frame_fails_the_batch_but_not_the_detector(detector):
    with pytest.raises(FrameError, match="None"):
        detector.predict_batch([patch_frame(), None, patch_frame()])
    with pytest.raises(FrameError, match="call predict"):
        detector.predict_batch(patch_frame())
    assert len(detector.predict(patch_frame())) > 0


def test_nan_in_the_output_is_an_error_even_where_no_box_is(detector):
    frame = plain_frame()
    frame[:16, :16] = MAGENTA
    with pytest.raises(InferenceError, match="NaN"):
        detector.predict(frame, conf=0.99)
    assert len(detector.predict(patch_frame())) > 0


def test_a_closed_detector_raises(detector):
    detector.close()
    detector.close()
    with pytest.raises(InferenceError, match="closed"):
        detector.predict(patch_frame())


def test_closing_under_load_gives_each_caller_a_result_or_an_error(detector):
    expected, running = detector.predict(patch_frame()), threading.Barrier(5)

    def work():
        running.wait()
        while detector.predict(patch_frame()) == expected:
            pass

    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work) for _ in range(4)]
        running.wait()
        detector.close()
        assert all(isinstance(worker.exception(30), InferenceError) for worker in workers)


def test_says_what_runs_and_refuses_what_cannot(backend):
    with Detector(COLOURS, backend=backend, precision="fp32") as detector:
        assert (detector.backend, detector.precision) == (backend, "fp32")
    with pytest.raises(BackendError, match="int8"):
        Detector(COLOURS, backend=backend, precision="int8")
    with pytest.raises(BackendError, match="abacus"):
        Detector(COLOURS, backend=backend, device="abacus")


def test_a_wrong_probe_stops_the_load(backend):
    bundle = read_bundle(COLOURS)
    probes = {
        name: (np.frombuffer(data, "<f4") * 1.1).tobytes() for name, data in bundle.files.items() if "probe" in name
    }
    with pytest.raises(SelfCheckError, match="off by"):
        Detector(Bundle(bundle.manifest, {**bundle.files, **probes}), backend=backend, precision="fp32")


def predict_afresh(backend):
    with Detector(COLOURS, backend=backend, precision="fp32") as detector:
        return detector.predict(patch_frame())


def test_the_second_load_does_not_compile(backend, cache, monkeypatch):
    expected = predict_afresh(backend)
    monkeypatch.setattr(type(open_runtime(backend)), "compile", lambda *_: pytest.fail("compiled again"))
    assert predict_afresh(backend) == expected


@pytest.mark.parametrize("damage", ["truncated", "flipped", "foreign"])
def test_a_bad_cache_entry_is_rebuilt(backend, cache, caplog, damage):
    expected = predict_afresh(backend)
    for path in cached_files():
        content = path.read_bytes()
        if damage == "foreign":  # whole, but not something that this runtime wrote
            entry = CacheEntry()
            entry.path = path
            entry.write(b"from another version" * 100)
        else:
            path.write_bytes(content[:-50] if damage == "truncated" else content[:-50] + bytes(50 * [7]))
    with caplog.at_level(logging.WARNING):
        assert predict_afresh(backend) == expected
        assert "cache entry" in caplog.text
        caplog.clear()
        assert predict_afresh(backend) == expected
        assert not caplog.text


def test_an_unwritable_cache_is_bypassed(backend, tmp_path, monkeypatch):
    expected = predict_afresh(backend)
    (tmp_path / "file").touch()  # permissions would not stop root
    monkeypatch.setenv("EDGESDK_CACHE", str(tmp_path / "file" / "cache"))
    assert predict_afresh(backend) == expected


def resources():
    gc.collect()
    process = psutil.Process()
    handles = process.num_fds() if hasattr(process, "num_fds") else process.num_handles()
    return np.array([process.memory_info().rss / 1e6, process.num_threads(), handles])


def test_ten_thousand_frames_leave_resources_flat(detector):
    frame = patch_frame()

    def is_flat():
        before = resources()
        for _ in range(10_000):
            detector.predict(frame)
        return (resources() - before <= [3, 0, 0]).all()

    # Resident memory can step up once, as code is paged in. A leak shows in every stretch.
    assert is_flat() or is_flat()


@pytest.mark.slow
def test_two_hundred_detectors_leave_resources_flat(backend, request):
    if "EDGESDK_TEST_ALONE" not in os.environ:
        # In a heap that other tests have grown to a gigabyte, the resident size moves by more than the limit.
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", request.node.nodeid]
        environment = os.environ | {"EDGESDK_TEST_ALONE": "1"}
        result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert "1 passed" in result.stdout, result.stdout[-3000:]
        return
    for _ in range(20):
        predict_afresh(backend)
    before = resources()
    for _ in range(200):
        predict_afresh(backend)
    assert (resources() - before <= [10, 2, 0]).all()
