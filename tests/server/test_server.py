"""`edgesdk serve`, as a real process on loopback."""

import contextlib
import os
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import msgspec
import numpy as np
import pytest

pytest.importorskip("fastapi")

from edgesdk import Detector, configure
from edgesdk.server.schema import Error, Result
from tests.server.served import served, soon
from tests.server.soak import soak
from tests.streams.sources import write_video
from tests.support import COLOURS, MAGENTA, patch_frame, plain_frame, run_cli

FRAME, RAW, TOKEN = patch_frame(), "/predict?width=256&height=192&channels=3", "0123456789abcdef"


def encoded(frame, suffix=".png"):
    return cv2.imencode(suffix, frame)[1].tobytes()


@contextlib.contextmanager
def half_sent(server):
    """A request that holds its place in the queue. Yields a function that completes it and gives the reply."""
    body = FRAME.tobytes()
    with contextlib.closing(server.connect()) as connection:
        connection.request("POST", RAW, body[:1000], {"Content-Length": str(len(body))})
        server.call("/health")  # by its answer, the server has seen the request before it
        yield lambda: connection.send(body[1000:]) or connection.getresponse()


@pytest.fixture(scope="module")
def server():
    with served(COLOURS, "--max-mb", 1, "--max-megapixels", 1, "--max-queue", 8, "--pixel-size", 0.1) as running:
        yield running


@pytest.fixture(scope="module")
def expected():
    with Detector(COLOURS, pixel_size=0.1) as detector:
        return detector.predict(FRAME).to_dict()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/predict", encoded(FRAME)),
        ("/predict?bit_depth=12", encoded(FRAME.astype(np.uint16) << 4, ".tif")),
        (RAW, FRAME.tobytes()),
        (RAW, [FRAME[:99].tobytes(), FRAME[99:].tobytes()]),
        (RAW + "&color=rgb", FRAME[..., ::-1].tobytes()),
        (RAW + "&bit_depth=10", (FRAME.astype("<u2") << 2).tobytes()),
    ],
    ids=["png", "deep tiff", "raw", "chunked", "rgb", "deep raw"],
)
def test_each_form_of_a_frame_gets_the_answer_of_predict(server, expected, path, body):
    assert server.call(path, body) == (200, expected)
    assert msgspec.convert(expected, Result).detections


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/predict", b"", 422),
        ("/predict", encoded(FRAME, ".jpg")[:-900], 422),
        ("/predict", os.fsencode(COLOURS.with_name("format1.png")), 422),
        ("/predict", cv2.imencodemulti(".tif", [FRAME, FRAME])[1].tobytes(), 422),
        ("/predict", encoded(np.zeros((1001, 1000), np.uint8)), 413),
        ("/predict", bytes(1_000_001), 413),
        ("/predict", [bytes(500_001)] * 2, 413),
        ("/predict?conf=0.5", encoded(FRAME), 400),
        ("/predict?part=1&part=2", encoded(FRAME), 400),
        ("/predict?part=" + "x" * 256, encoded(FRAME), 400),
        ("/predict?model=other", encoded(FRAME), 404),
        ("/predict?bundle_id=other", encoded(FRAME * 0), 409),
        ("/predict?width=256", FRAME.tobytes(), 400),
        ("/predict?width=-1&height=x", FRAME.tobytes(), 400),
        (RAW, FRAME.tobytes()[:-1], 400),
        (RAW, FRAME.tobytes() * 2, 400),
        (RAW + "&bit_depth=9", (FRAME.astype("<u2") << 2).tobytes(), 422),
        (RAW, plain_frame(colour=MAGENTA).tobytes(), 500),
    ],
    ids=lambda value: str(value)[:60] if isinstance(value, str | int) else len(value),
)
def test_a_frame_that_was_not_inspected_is_never_a_200(server, path, body, status):
    given, reply = server.call(path, body)
    assert (given, bool(msgspec.convert(reply, Error).error)) == (status, True)


def test_eight_clients_each_get_their_own_answer(server):
    frames = [patch_frame(seed) for seed in range(64)]
    with ThreadPoolExecutor(8) as pool, Detector(COLOURS, pixel_size=0.1) as detector:
        replies = list(pool.map(lambda frame: server.call(RAW, frame.tobytes()), frames))
        assert replies == [(200, found.to_dict()) for found in detector.predict_batch(frames)]


def test_a_full_queue_refuses_at_once_and_cut_connections_give_their_places_back(server):
    with contextlib.ExitStack() as waiting:
        for _ in range(8):
            waiting.enter_context(half_sent(server))
        soon(lambda: server.call(RAW, FRAME.tobytes())[0] == 503)
        assert server.call("/health")[0] == 200
    soon(lambda: server.call(RAW, FRAME.tobytes())[0] == 200)


@pytest.mark.slow
def test_a_caller_that_stalls_loses_its_place(server):
    with socket.create_connection(("127.0.0.1", server.port), 30) as raw:
        raw.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n1")
        assert raw.recv(99).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "other.example"},
        {"Sec_Fetch_Site": "same-site"},
    ],
)
def test_another_site_is_refused(server, headers):
    assert [
        server.call(*request, **headers)[0] for request in ((RAW, FRAME.tobytes()), ("/recent",), ("/strip/open",))
    ] == [403] * 3


def test_metrics_and_openapi(server, expected):
    def count(name):
        (line,) = (line for line in server.call("/metrics")[1].decode().splitlines() if line.startswith(name))
        return float(line.split()[-1])

    names = [
        'edgesdk_defects_total{class="red",model="colours"}',
        'edgesdk_refusals_total{model="colours",reason="bad_frame"}',
        "edgesdk_latency_seconds_count",
    ]
    before = np.array(list(map(count, names)))
    server.call(RAW, FRAME.tobytes())
    server.call("/predict", b"no image")
    reds = sum(box["class_name"] == "red" for box in expected["detections"])
    assert (list(map(count, names)) - before).tolist() == [reds, 1, 1]
    document = server.call("/openapi.json")[1]
    assert list(document["paths"]) == ["/predict", "/strip", "/strip/open", "/strip/end", "/health", "/metrics"]
    assert {"200", "413", "422", "503"} < document["paths"]["/predict"]["post"]["responses"].keys()
    assert {"Result", "Detection", "Error", "Strip", "Rows"} == document["components"]["schemas"].keys()


def test_any_other_address_needs_a_token_and_a_token_guards_every_route(server):
    assert "needs a token" in run_cli("serve", COLOURS, "--host", "0.0.0.0", status=1).stderr
    assert "at least 16" in run_cli("serve", COLOURS, "--token", "secret", status=1).stderr
    assert "Cannot listen" in run_cli("serve", COLOURS, "--port", server.port, status=1).stderr
    with served(COLOURS, "--token", TOKEN) as guarded:
        for request in (
            (RAW, FRAME.tobytes()),
            *((path,) for path in ("/health", "/metrics", "/recent", "/openapi.json")),
            (RAW.replace("predict?", "strip?first_row=0&"), FRAME.tobytes()),
            ("/strip/open",),
            ("/strip/end", b""),
        ):
            tries = (
                {},
                {"Authorization": f"Bearer {TOKEN}\xe9"},
                {"Authorization": f"Bearer {TOKEN}", "Host": "station7"},
            )
            assert [guarded.call(*request, **headers)[0] for headers in tries] == [401, 401, 200]


def test_it_follows_its_file_keeps_the_old_bundle_if_that_is_bad_and_finishes_on_sigterm(tmp_path):
    with served(bundle := shutil.copy(COLOURS, tmp_path / "m.edge")) as running:
        first = running.call(RAW, FRAME.tobytes())
        bundle.write_bytes(COLOURS.read_bytes()[:5000])
        soon(lambda: "reload" in running.call("/health")[1]["problems"])
        assert running.call(RAW, FRAME.tobytes()) == first
        configure(COLOURS, bundle, conf=1)
        soon(lambda: not running.call("/health")[1]["problems"])
        second = running.call(RAW, FRAME.tobytes())[1]
        assert (second["detections"], second["bundle_id"] != first[1]["bundle_id"]) == ([], True)
        if sys.platform == "win32":  # where SIGTERM kills. Ctrl-Break is in test_connections.py
            return
        with half_sent(running) as complete:
            running.process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            assert complete().status == 200
        assert running.process.wait(30) == 0


def test_a_bundle_that_did_not_suit_one_small_frame_is_tried_again(tmp_path):
    with served(bundle := shutil.copy(COLOURS, tmp_path / "m.edge")) as running:
        running.call("/predict", encoded(FRAME[:48, :64]))
        configure(COLOURS, bundle, roi=(0, 0, 250, 190))
        soon(lambda: "reload" in running.call("/health")[1]["problems"])
        old = running.call(RAW, FRAME.tobytes())[1]["bundle_id"]
        soon(lambda: running.call("/health")[1]["bundle_id"] != old)


def test_it_inspects_a_source_of_its_own(tmp_path):
    with served(COLOURS, "--source", write_video(tmp_path / "line.avi", 9)) as running:
        soon(lambda: running.call("/recent")[1]["frames"].get("defective") == 9)
        assert running.call("/recent?pictures_after=8")[1]["last"][0]["picture"].startswith("/9j/")  # a JPEG


@pytest.mark.slow
def test_abuse_gives_no_wrong_answer(tmp_path):
    counts, _ = soak(10, tmp_path)
    assert (counts["wrong"], counts["no reply"]) == (0, 0)
    assert min(counts[kind] for kind in ("inspected", "busy", "refused", "cut", "chunks")) > 0
