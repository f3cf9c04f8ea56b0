"""Live sources, through OpenCV and FFmpeg, from servers on loopback."""

import itertools
import logging
import re
import sys
import time
import traceback
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest

from edgesdk import DroppedFrameError, OptionError, SourceError
from edgesdk.streams.addresses import address_of
from edgesdk.streams.capture_worker import set_camera_size
from edgesdk.streams.messages import Request
from tests.streams.sources import (
    PASSWORD,
    RtspCamera,
    free_port,
    http_camera,
    jpeg,
    number_of,
    numbered_frame,
    numbered_jpegs,
)

KEEP_ALL = {"backlog": 1000}
"""So that what is dropped does not depend on how busy the machine is."""


@pytest.fixture(autouse=True)
def _the_password_appears_nowhere(capfd, caplog):
    caplog.set_level(logging.DEBUG)
    yield
    assert capfd.readouterr() == ("", "")
    assert not any(PASSWORD in record.getMessage() for record in caplog.get_records("call"))


def until_it_fails(results, kind=SourceError):
    collected = []
    with pytest.raises(kind) as caught:
        collected.extend(results)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value)) + repr(collected)
    return collected, str(caught.value)


def up_to(last, results):
    collected = []
    for result in results:
        collected.append(result)
        if number_of(result.frame) >= last:
            break
    results.close()
    return collected


@pytest.mark.parametrize(
    ("source", "kind", "live", "shown"),
    [
        (0, "camera", True, "camera 0"),
        ("2", "camera", True, "camera 2"),
        ("/dev/video1", "camera", True, "camera /dev/video1"),
        ("rtsp://me:p@s/s?w ord@cam:554/a", "url", True, "rtsp://***@cam:554/a"),
        ("http://cam/live.cgi?u=me&p=word", "url", True, "http://cam/live.cgi?***"),
        ("rtsp://cam/user=me_password=word_channel=1", "url", True, "rtsp://cam/user=me_password=***"),
        ("https://store/shift.mp4?signature=1", "url", False, "https://store/shift.mp4?***"),
        ("rtspsrc user-pw='a b' ! appsink", "pipeline", True, "rtspsrc user-pw=*** ! appsink"),
        ("filesrc location=a.mp4 ! appsink", "pipeline", False, "filesrc location=a.mp4 ! appsink"),
        ("shift.MP4", "video", False, "shift.MP4"),
    ],
)
def test_addresses(source, kind, live, shown):
    address = address_of(source)
    assert (address.kind, address.runs_on(None), str(address)) == (kind, live, shown)


def test_a_url_that_went_through_path_is_not_quoted(detector):
    with pytest.raises(OptionError, match="as a str") as caught:
        detector.stream(Path(f"rtsp://admin:{PASSWORD}@127.0.0.1/a"))
    assert PASSWORD not in str(caught.value)


def test_a_camera_that_is_not_there_fails_at_once(detector):
    url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{free_port()}/line"
    # Under Wine, FFmpeg is not told of the refusal, and waits.
    cause = "connection was refused|it sends nothing" if sys.platform == "win32" else "connection was refused"
    assert re.search(cause, until_it_fails(detector.stream(url, timeout=2))[1])
    assert "camera 63" in until_it_fails(detector.stream(63))[1]


def test_a_pipeline_runs_or_says_that_gstreamer_is_missing(detector):
    pipeline = "videotestsrc pattern=snow num-buffers=9 ! video/x-raw,format=BGRx ! appsink sync=false"
    results = detector.stream(pipeline, live=False)
    if cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        assert [result.detections.frame_size for result in results] == [(320, 240)] * 9
    else:
        assert "without GStreamer" in until_it_fails(results)[1]


@pytest.mark.parametrize("stall", [False, True])
def test_a_break_is_reported_and_the_last_frame_is_not_repeated(detector, stall, caplog):
    with http_camera(numbered_jpegs(range(40)), numbered_jpegs([39, 39, *range(100, 200)]), stall=stall) as url:
        results = up_to(110, detector.stream(url, timeout=1, **KEEP_ALL))
    assert [number_of(result.frame) for result in results] == [*range(40), *range(100, 111)]
    assert [place for place, result in enumerate(results) if result.dropped or result.gap] == [40]
    assert results[40].gap > 0
    assert results[-1].index + 1 == len(results) + results[40].dropped
    assert "Reconnecting" in caplog.text


def test_blank_repeated_and_damaged_frames_are_counted_and_not_inspected(detector):
    black, cut = jpeg(np.zeros((192, 256, 3), np.uint8)), jpeg(numbered_frame(999))[:-600]
    pictures = [black, *numbered_jpegs(range(40)), black, *numbered_jpegs([39, 39]), cut]
    with http_camera([*pictures, *numbered_jpegs(range(40, 99))]) as url:
        results = up_to(45, detector.stream(url, **KEEP_ALL))
    # An older FFmpeg meets the cut frame while it opens the stream, so all before it are in doubt.
    expected = [(n, 4 * (n == 40)) for n in range(46)], [(n, 45 * (n == 40)) for n in range(40, 46)]
    assert [(number_of(r.frame), r.dropped) for r in results] in expected


@pytest.mark.slow
def test_a_frozen_camera_raises_at_the_deadline_unless_stillness_is_allowed(detector):
    frozen = [itertools.repeat(jpeg(numbered_frame(7)), 3000) for _ in range(9)]
    with http_camera(*frozen) as url:
        results, message = until_it_fails(detector.stream(url, deadline=1))
        assert (len(results), "frozen" in message, "deadline" in message) == (1, True, True)
        assert len(list(itertools.islice(detector.stream(url, allow_still=True), 5))) == 5


def test_a_break_can_be_an_error(detector):
    with http_camera(numbered_jpegs(range(40)), numbered_jpegs(range(40, 99))) as url:
        results, message = until_it_fails(detector.stream(url, on_drop="raise", **KEEP_ALL), DroppedFrameError)
    assert (len(results), "after frame 39" in message) == (40, True)


@pytest.mark.slow
def test_a_decoder_that_crashes_is_a_gap(detector):
    with http_camera(numbered_jpegs(range(1000)), numbered_jpegs(range(2000, 3000))) as url:
        results = detector.stream(url)
        next(results)
        (worker,) = (c for c in psutil.Process().children() if "edgesdk.streams.capture_worker" in c.cmdline())
        worker.kill()
        assert up_to(2000, results)[-1].gap > 0


@pytest.mark.slow
def test_a_real_rtsp_server_killed_and_restarted(detector, tmp_path):
    camera = RtspCamera(tmp_path)
    camera.start()
    try:
        listening = {each.laddr.ip for each in psutil.Process(camera.server.pid).net_connections()}
        assert listening == {"127.0.0.1"}
        assert "password was refused" in until_it_fails(detector.stream(camera.url.replace("admin", "guest")))[1]

        stream = detector.stream(camera.url, timeout=2, deadline=12)
        results = list(itertools.islice(stream, 25))
        camera.kill()
        camera.start()
        while not results[-1].gap:
            results.append(next(stream))
        assert results[-1].dropped > 0
        results += itertools.islice(stream, 25)
        camera.kill()
        last, message = until_it_fails(stream)
    finally:
        camera.kill()
    numbers = [number_of(result.frame) for result in results + last]
    assert numbers == sorted(set(numbers))
    steps = zip(itertools.pairwise(numbers), (results + last)[1:], strict=True)
    assert all(later - earlier == 1 + result.dropped for (earlier, later), result in steps if not result.gap)
    assert all(set(result.detections.class_name) == {"red"} for result in results + last)
    assert "deadline of 12 s" in message


@pytest.mark.slow
def test_the_callers_timeout_outlasts_opencvs_own(detector):
    def pausing():
        yield from numbered_jpegs(range(40))
        time.sleep(32)
        yield from numbered_jpegs(range(40, 99))

    with http_camera(pausing()) as url:
        results = up_to(45, detector.stream(url, timeout=60, deadline=None, on_drop="raise", **KEEP_ALL))
    assert len(results) == 46


class CameraDouble:
    """Takes the nearest of its modes, as a V4L2 driver does. It proves our choice, and not OpenCV's."""

    MODES = ((640, 480), (1920, 1080), (2592, 1944))

    def __init__(self):
        self.asked = {cv2.CAP_PROP_FRAME_WIDTH: 640, cv2.CAP_PROP_FRAME_HEIGHT: 480}
        self.set = self.asked.__setitem__

    def get(self, key):
        mode = min(self.MODES, key=lambda mode: np.abs(np.subtract(mode, list(self.asked.values()))).sum())
        return float(mode[key == cv2.CAP_PROP_FRAME_HEIGHT])


@pytest.mark.parametrize(
    ("named", "bundle", "width", "failure"),
    [
        (None, None, 2592, None),
        (None, (1920, 1080), 1920, None),
        (None, (200, 200), 2592, None),
        ((640, 480), (1920, 1080), 640, None),
        ((800, 600), None, 640, "it has no mode of 800x600; the nearest is 640x480"),
    ],
)
def test_a_camera_runs_at_the_size_named_or_the_bundles_or_its_largest(named, bundle, width, failure):
    camera = CameraDouble()
    assert set_camera_size(camera, Request("camera", 0, True, None, named, bundle)) == failure
    assert camera.get(cv2.CAP_PROP_FRAME_WIDTH) == width
