"""Videos and streams from real encoders, whole and with lost packets."""

import contextlib
import functools
import io
import itertools
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import numpy as np
import pytest

from edgesdk import SourceError
from edgesdk.streams import capture_worker
from edgesdk.streams.messages import Request
from tests.streams.sources import (
    RtspCamera,
    encode_video,
    http_camera,
    is_intact,
    lossy_proxy,
    number_of,
    numbered_jpegs,
    textured_frame,
)
from tests.support import COLOURS, shared

PACKET = 188


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"sound": True}),
        ("a.ts", "libx264", {"sound": True}),
        ("a.mkv", "libx264", {"pixels": "yuvj420p"}),
        ("a.h264", "libx264", {}),
        ("a.flv", "libx264", {}),
        ("a.mp4", "libx265", {"pixels": "yuv420p10le"}),
        ("a.ts", "libx265", {}),
        ("a.avi", "mpeg4", {"bf": "2", "b": "2M"}),
        ("a.mpg", "mpeg2video", {"bf": "2", "b": "2M"}),
        ("a.webm", "libvpx", {"b": "2M"}),
        ("a.webm", "libvpx-vp9", {"b": "2M", "deadline": "realtime"}),
        ("a.mov", "mjpeg", {"pixels": "yuvj422p"}),
        ("a.mjpeg", "mjpeg", {"pixels": "yuvj420p"}),
        ("a.mkv", "ffv1", {"pixels": "gray"}),
        ("a.wmv", "wmv2", {"b": "2M"}),
    ],
)
def test_an_ordinary_video_loses_no_frame(detector, tmp_path, name, codec, options):
    results = detector.stream(encode_video(tmp_path / name, codec, 32, **options))
    assert [number_of(result.frame) for result in results] == list(range(32))


def with_lost_packets(path, share):
    content = path.read_bytes()
    start = int(len(content) * share) // PACKET * PACKET
    (lossy := path.with_stem("lossy")).write_bytes(content[:start] + content[start + 2 * PACKET :])
    return lossy


@contextlib.contextmanager
def served(path):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=path.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{path.name}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("share", [0.01, 0.4, *(pytest.param(n / 10, marks=pytest.mark.slow) for n in (1, 2, 3, 6, 9))])
def test_lost_packets_let_no_damaged_frame_through(detector, tmp_path, codec, share):
    lossy, inspected = with_lost_packets(encode_video(tmp_path / "a.ts", codec, 180), share), []
    with pytest.raises(SourceError, match="damaged"):
        inspected.extend(detector.stream(lossy))
    with served(lossy) as url:
        live = list(itertools.takewhile(lambda result: not result.gap, detector.stream(url, backlog=999)))
    assert all(is_intact(result.frame) for result in inspected + live)
    assert len(live) >= 15
    assert any(result.dropped for result in live) or number_of(live[-1].frame) < 179


@pytest.mark.parametrize("name", ["lost-packets-h264.ts", "lost-packets-h265.ts"])
def test_real_files_with_lost_packets_raise(detector, name):
    with pytest.raises(SourceError, match="damaged"):
        list(detector.stream(shared(f"faults/{name}")))


def test_a_complaint_can_be_declared_harmless(detector, tmp_path):
    lossy = with_lost_packets(encode_video(tmp_path / "a.ts", "libx265"), 0.4)
    with pytest.raises(SourceError, match="--harmless"):
        list(detector.stream(lossy, harmless="another message"))
    assert len(list(detector.stream(lossy, harmless="."))) > 40


def test_a_cameras_odd_metadata_is_no_damage(detector):
    """Logitech's cameras write an empty APP segment, of which FFmpeg complains in each frame."""
    pictures = (picture[:2] + b"\xff\xe4\x00\x04\x00\x00" + picture[2:] for picture in numbered_jpegs(range(99)))
    with http_camera(pictures) as url, contextlib.closing(detector.stream(url, backlog=99)) as results:
        assert [number_of(result.frame) for result in itertools.islice(results, 20)] == list(range(20))


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
def test_damage_is_seen_with_no_room_on_disk(tmp_path):
    lossy = with_lost_packets(encode_video(tmp_path / "a.ts", "libx264"), 0.4)
    command = ["prlimit", "--fsize=8", sys.executable, "-B", "-m", "edgesdk", "predict", COLOURS, lossy]
    assert "damaged" in subprocess.run(command, capture_output=True, text=True).stderr


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_rtsp_with_lost_packets(detector, tmp_path, codec):
    camera = RtspCamera(tmp_path, codec, textured_frame)
    camera.start()
    try:
        with contextlib.closing(detector.stream(camera.url, on_drop="raise", backlog=999)) as results:
            whole = list(itertools.islice(results, 40))
        with (
            lossy_proxy(camera, lambda number: number % 173 == 99) as url,
            contextlib.closing(detector.stream(url, backlog=999)) as results,
        ):
            lossy = list(itertools.islice(results, 120))
    finally:
        camera.kill()
    assert whole[0].dropped == whole[0].index > 0, "the frames from while it connected are counted"
    assert sum(not is_intact(result.frame) for result in whole + lossy) == 0
    assert any(result.dropped for result in lossy[1:])


def test_damage_that_is_logged_while_a_frame_is_fetched_counts():
    """FFmpeg's decoding threads run ahead, and log whenever they come to it."""
    said = []
    capture = mock.Mock(get=lambda _: 25, grab=mock.Mock(side_effect=[True, False, False]))
    capture.retrieve = lambda: (said.append("[OPENCV:FFMPEG:16] Error at MB: 71") or True, np.zeros((8, 8, 3), "u1"))
    log = mock.Mock(take=lambda: said.pop() if said else "")
    ended = capture_worker._relay(capture, Request("video", "a.mp4", False), log, io.BytesIO(), threading.Event(), 0)
    assert "Error at MB" in ended.failure
