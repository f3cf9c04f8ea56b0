"""Videos and network cameras for tests. Every server listens on loopback only."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import threading
import time

import cv2
import numpy as np
import pytest

from tests.streams.mjpeg_server import mjpeg_server
from tests.support import RED, ROOT

PASSWORD = "hunter2secret"
FPS = 25
QUIET = {"x265-params": "log-level=none:repeat-headers=1"}


def numbered_frame(number):
    """A red patch, and the number in twelve blocks that survive compression."""
    frame = np.full((192, 256, 3), 110, np.uint8)
    frame[64:96, 160:192] = RED
    frame[:16, :192] = np.repeat([40 + 160 * (number >> bit & 1) for bit in range(12)], 16)[:, None]
    return frame


def number_of(frame):
    return sum(int(frame[8, 16 * bit + 8, 0] > 120) << bit for bit in range(12))


def write_video(path, count=20, codec="MJPG"):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), FPS, (256, 192))
    for number in range(count):
        writer.write(numbered_frame(number))
    writer.release()
    return path


def jpeg(frame):
    return cv2.imencode(".jpg", frame)[1].tobytes()


def numbered_jpegs(numbers):
    return (jpeg(numbered_frame(number)) for number in numbers)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def http_camera(*connections, stall=False):
    """Yields a URL with two secrets in it."""
    with mjpeg_server(connections, stall=stall) as port:
        yield f"http://admin:{PASSWORD}@127.0.0.1:{port}/video?token={PASSWORD}"


class RtspCamera:
    """A real RTSP server, mediamtx, that wants a password and carries numbered frames."""

    def __init__(self, folder, codec="libx264", frame=numbered_frame):
        self._codec, self._frame = codec, frame
        self._av = pytest.importorskip("av")
        self._program = shutil.which("mediamtx", path=f"{ROOT / '.venv/rtsp/bin'}{os.pathsep}{os.environ['PATH']}")
        if not self._program:
            pytest.skip("needs mediamtx: micromamba create -p .venv/rtsp -c conda-forge mediamtx")
        self.port, self._settings, self._numbers = free_port(), folder / "mediamtx.yml", itertools.count()
        self.url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{self.port}/line"
        user = {"user": "admin", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
        settings = {
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"), False),
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],  # so no UDP port is opened
            "authInternalUsers": [user],
            "paths": {"line": {}},
        }
        self._settings.write_text(json.dumps(settings))

    def start(self):
        self.server = subprocess.Popen([self._program, self._settings], stdout=subprocess.DEVNULL)
        self._killed, on_air = threading.Event(), threading.Event()
        self._publisher = threading.Thread(target=self._publish, args=(on_air,))
        self._publisher.start()
        assert on_air.wait(60)

    def kill(self):
        self._killed.set()
        self.server.kill()
        self.server.wait()
        self._publisher.join()

    def _publish(self, on_air):
        while not self._killed.wait(0.1):  # until the server listens
            with (
                contextlib.suppress(self._av.FFmpegError),
                self._av.open(self.url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as output,
            ):
                stream = output.add_stream(
                    self._codec, FPS, {"preset": "ultrafast", "tune": "zerolatency", "g": "10", **QUIET}
                )
                stream.width, stream.height = 256, 192
                while not self._killed.is_set():
                    frame = self._av.VideoFrame.from_ndarray(self._frame(next(self._numbers)), "bgr24")
                    output.mux(stream.encode(frame))
                    on_air.set()
                    time.sleep(1 / FPS)


def textured_frame(number):
    """Large enough for many packets, and moving, so that damage shows and spreads."""
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8), (256, 192))
    frame = np.roll(texture, (3 * number, number * number % 23), (0, 1))
    frame[:16] = numbered_frame(number)[:16]
    return frame


def is_intact(frame):
    error = np.abs(frame.astype(int) - textured_frame(number_of(frame))).mean(axis=2)
    return cv2.blur(error, (16, 16))[24:].max() < 45


def encode_video(path, codec, count=60, pixels="yuv420p", sound=False, **options):
    av = pytest.importorskip("av")
    with av.open(str(path), "w") as output:
        stream = output.add_stream(codec, FPS, {"g": "15", **QUIET, **options})
        stream.width, stream.height, stream.pix_fmt = 256, 192, pixels
        audio = sound and output.add_stream("aac", 24000)
        for number in range(count):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(textured_frame(number), "bgr24")))
            if audio:
                silence = av.AudioFrame.from_ndarray(np.zeros((2, 1024), np.float32), "fltp", "stereo")
                silence.sample_rate, silence.pts = audio.rate, 1024 * number
                output.mux(audio.encode(silence))
        output.mux(stream.encode())
    return path


@contextlib.contextmanager
def lossy_proxy(camera, is_lost):
    """Yields the camera's URL, by way of a relay that leaves out some RTP packets."""

    def relay(listener):
        with (
            contextlib.suppress(OSError),
            listener.accept()[0] as client,
            socket.create_connection(("127.0.0.1", camera.port)) as server,
            server.makefile("rb") as replies,
        ):
            threading.Thread(target=forward, args=(client, server), daemon=True).start()
            numbers = itertools.count()
            while first := replies.read(1):
                if first != b"$":
                    client.sendall(first + replies.read1(len(replies.peek().partition(b"$")[0])))
                    continue
                header = replies.read(3)
                packet = replies.read(int.from_bytes(header[1:], "big"))
                if header[0] or not is_lost(next(numbers)):
                    client.sendall(first + header + packet)

    def forward(client, server):
        with contextlib.suppress(OSError):
            while data := client.recv(4096):
                server.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        yield camera.url.replace(str(camera.port), str(listener.getsockname()[1]))
