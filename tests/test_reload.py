"""Changing the bundle of a running detector, and bundles from memory."""

import gc
import io
import itertools
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from msgspec.structs import astuple

from edgesdk import BundleError, Detector, ExposureError, InferenceError, OptionError, Tagged, configure
from edgesdk.bundle import read_bundle
from edgesdk.images.exposure import Exposure, measure_exposure
from edgesdk.images.frame import as_frame
from edgesdk.inference.network import Network
from tests.support import COLOURS, patch_frame


@pytest.fixture
def without_red(tmp_path):
    configure(COLOURS, tmp_path / "new.edge", conf={"red": 1})
    return tmp_path / "new.edge"


def test_a_hundred_reloads_under_four_streams_lose_no_frame_and_leak_nothing(backend, without_red):
    done, frame, replaced = threading.Event(), patch_frame(), []
    has_red = {read_bundle(COLOURS).id: True, read_bundle(without_red).id: False}

    def run_stream():
        numbers, ids = itertools.takewhile(lambda _: not done.is_set(), itertools.count()), set()
        for number, result in enumerate(detector.stream(Tagged(frame, number) for number in numbers)):
            found = result.detections
            assert (result.tag, result.dropped, "red" in found.class_name) == (number, 0, has_red[found.bundle_id])
            ids.add(found.bundle_id)
        return ids

    with Detector(COLOURS, backend=backend, precision="fp32") as detector, ThreadPoolExecutor(4) as pool:
        streams = [pool.submit(run_stream) for _ in range(4)]
        try:
            for bundle in [without_red, COLOURS] * (50 if backend == "native" else 5):
                with detector.lend() as inspector:
                    replaced.append(weakref.ref(inspector.network))
                del inspector
                detector.reload(bundle)
        finally:
            done.set()
        assert set.union(*(stream.result() for stream in streams)) == has_red.keys()
        gc.collect()
        assert not any(network() for network in replaced)
        assert psutil.Process().num_threads() < 80


def test_a_bad_bundle_leaves_the_old_one_serving(tmp_path, default_detector):
    expected, bundle = default_detector.predict(patch_frame()), read_bundle(COLOURS)
    configure(COLOURS, tmp_path / "wide.edge", roi=(0, 0, 4000, 100))
    stream = default_detector.stream([patch_frame()], conf={"red": 0.3})
    for bad, error, words in [
        (COLOURS.read_bytes()[:-200], BundleError, "damaged"),
        (
            bundle.with_files({name: bytes(len(bundle.files[name])) for name in bundle.files if ".f32" in name}),
            InferenceError,
            "Self-check",
        ),
        (tmp_path / "wide.edge", BundleError, "cannot inspect the frames"),
        (bundle.with_manifest(names=("a", "b", "c")), OptionError, "'red'"),
    ]:
        with pytest.raises(error, match=words):
            default_detector.reload(bad)
        assert default_detector.predict(patch_frame()).to_dict() == expected.to_dict()
    assert next(stream).detections


def test_one_odd_frame_does_not_stop_a_good_bundle(tmp_path, default_detector):
    configure(COLOURS, tmp_path / "new.edge", roi=(0, 0, 250, 190))
    default_detector.predict(patch_frame())
    default_detector.predict(patch_frame(size=(64, 48)))
    default_detector.reload(tmp_path / "new.edge")
    assert default_detector.settings.roi == (0, 0, 250, 190)


def test_a_bundle_that_checks_less_is_refused_unless_the_check_is_off():
    known = measure_exposure([(as_frame(patch_frame()), 0.5)])
    full, light_only = (
        read_bundle(COLOURS).with_manifest(exposure=each) for each in (known, Exposure(*astuple(known)[:2]))
    )
    with Detector(COLOURS) as detector:
        for better, worse, fault in ((light_only, COLOURS, "wrong exposure"), (full, light_only, "lost focus")):
            detector.reload(better)
            with pytest.raises(BundleError, match=fault):
                detector.reload(worse)
            with pytest.raises(ExposureError):
                detector.predict(patch_frame() // 8)
    with Detector(full, check_exposure=False) as detector:
        detector.reload(COLOURS)


@pytest.mark.parametrize("tile", [False, True])
def test_close_waits_for_all_of_a_running_call(monkeypatch, tile):
    detector, started, honest = Detector(COLOURS, tile=tile), threading.Event(), Network.find
    expected = detector.predict(patch_frame())

    def slow(*arguments):
        started.set()
        time.sleep(0.02)
        return honest(*arguments)

    monkeypatch.setattr(Network, "find", slow)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(detector.predict, patch_frame())
        started.wait()
        detector.close()
        assert call.result() == expected


def test_close_does_not_wait_for_a_strip_that_nobody_reads(default_detector):
    parts = default_detector.strip(itertools.repeat(patch_frame()))
    next(parts)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(default_detector.close).result(30)
    with pytest.raises(InferenceError, match="closed"):
        list(parts)


def test_a_closed_detector_stays_closed(default_detector):
    default_detector.close()
    with pytest.raises(InferenceError, match="closed"):
        default_detector.reload(COLOURS)


@pytest.mark.parametrize("form", [bytes, bytearray, io.BytesIO])
def test_a_bundle_from_memory_leaves_nothing_on_disk(backend, form, cache, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "no such folder"))
    with Detector(form(COLOURS.read_bytes()), backend=backend) as detector:
        (found,) = detector.predict_batch([patch_frame()])
        detector.reload(form(COLOURS.read_bytes()))
        with pickle.loads(pickle.dumps(detector)) as copy:
            assert copy.predict(patch_frame()) == found
    assert (len(found) > 2, found.bundle_id) == (True, read_bundle(COLOURS).id)
    assert (list(tmp_path.iterdir()), [each for each in caplog.records if each.levelname == "WARNING"]) == ([], [])


def test_the_cache_can_be_chosen(cache):
    Detector(COLOURS, cache=False).close()
    assert not cache.exists()
    Detector(COLOURS.read_bytes(), cache=True).close()
    assert list(cache.iterdir())
    with COLOURS.open() as text, pytest.raises(BundleError, match="'rb'"):
        Detector(text)


def test_frames_that_state_their_own_depth_do_not_stop_a_reload(default_detector, without_red):
    """As those of a server's requests do."""
    frame = as_frame(patch_frame().astype("uint16") << 4, bit_depth=12)
    assert "red" in default_detector.predict(frame).class_name
    default_detector.reload(without_red)
    assert "red" not in default_detector.predict(frame).class_name


def test_a_bundle_that_lacks_the_stored_depth_is_refused(tmp_path):
    configure(COLOURS, tmp_path / "deep.edge", bit_depth=12)
    with Detector(tmp_path / "deep.edge") as detector:
        detector.predict(patch_frame().astype("uint16") << 4)
        with pytest.raises(BundleError, match="bit_depth"):
            detector.reload(COLOURS)
