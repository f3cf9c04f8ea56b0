"""What the server adds to `predict`, and whether it stays right and bounded under abuse.

python -m benchmarks.server [--soak SECONDS]
"""

import argparse
import contextlib
import http.client
import random
import socket
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import psutil

from benchmarks.contenders import bundle_of
from benchmarks.interleaving import interleaved_ms
from benchmarks.markdown import print_markdown
from benchmarks.served import Served, call, served
from benchmarks.workloads import WORKLOADS
from edgesdk import Detector, demo
from edgesdk.images import list_images
from edgesdk.synthetic import steel_strip
from edgesdk.system.machine import usable_cores

_CLIENTS, _ROUNDS, _FRAMES_A_ROUND = 8, 7, 160


def raw_path(frame: Any) -> str:
    return f"/predict?width={frame.shape[1]}&height={frame.shape[0]}&channels={frame[0, 0].size}"


def speed(name: str) -> list[str]:
    workload = WORKLOADS[name]
    bundle = bundle_of(workload)
    frames = [cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in list_images(workload.frames)[:10]]
    batch = [frames[number % len(frames)] for number in range(_FRAMES_A_ROUND)]
    with (
        served(bundle, "--precision", "fp32") as server,
        Detector(bundle, precision="fp32") as detector,
        ThreadPoolExecutor(_CLIENTS) as pool,
    ):
        own_ms: list[float] = []
        connections = [server.connect() for _ in range(_CLIENTS)]

        def post(frame: Any, client: int = 0) -> None:
            assert call(connections[client], raw_path(frame), frame.data.cast("B"))[0] == 200

        def post_all(many: list[Any]) -> None:
            start = time.process_time()
            list(pool.map(lambda client: [post(frame, client) for frame in many[client::_CLIENTS]], range(_CLIENTS)))
            own_ms.append(1000 * (time.process_time() - start) / usable_cores())

        direct, over_http = interleaved_ms({0: detector.predict, 1: post}, frames * 3, _ROUNDS).values()
        batched, clients = interleaved_ms({0: detector.predict_batch, 1: post_all}, [batch], 3).values()
    rates = (f"{1000 * len(batch) / ms:.0f}" for ms in (batched, clients))
    return [
        "{1}x{0}".format(*frames[0].shape),
        f"{direct:.2f}",
        f"+{over_http - direct:.2f}",
        *rates,
        f"{batched / clients:.0%}",
        f"{batched / (clients - statistics.median(own_ms)):.0%}",
    ]


def abuse(server: Served, expected: list[tuple[Any, Any]], seconds: float, seed: int) -> Counter[str]:
    """Good frames among bad bodies and cut connections. A good frame must get its own answer, or be told to wait."""
    choice, counts, end = random.Random(seed), Counter[str](), time.monotonic() + seconds
    while time.monotonic() < end:
        (frame, answer), kind = (
            choice.choice(expected),
            choice.choice(["good"] * 4 + ["cut", "short", "noise", "black", "huge"]),
        )
        body, path = frame.tobytes(), raw_path(frame)
        if kind in ("cut", "huge"):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", server.port)) as raw:
                length = len(body) if kind == "cut" else 10**10
                head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
                raw.sendall(head.encode() + body[: choice.randrange(len(body))])
            counts["cut"] += 1
            continue
        bad = {
            "short": (path, body[:-1]),
            "noise": ("/predict", choice.randbytes(999)),
            "black": (path, bytes(len(body))),
        }
        try:
            status, reply = server.call(*bad.get(kind, (path, body)))
        except (OSError, http.client.HTTPException):
            counts["no reply"] += 1
            continue
        is_right = (status, reply) == (200, answer) if kind == "good" else status in (400, 422)
        counts[
            "busy" if status == 503 else "wrong" if not is_right else "inspected" if kind == "good" else "refused"
        ] += 1
    return counts


def soak(seconds: float, bundle: Path = demo.BUNDLE) -> tuple[Counter[str], list[float]]:
    """The outcomes, and the server's megabytes in each tenth of the time."""
    frames = [steel_strip(2048, 1000, seed=seed).image for seed in range(6)]
    with served(bundle, "--max-queue", 4) as server, ThreadPoolExecutor(2 * _CLIENTS) as pool:
        expected = [(frame, server.call(raw_path(frame), frame.tobytes())[1]) for frame in frames]
        assert all(answer["detections"] for _, answer in expected)
        clients = [pool.submit(abuse, server, expected, seconds, seed) for seed in range(2 * _CLIENTS)]
        process, sizes = psutil.Process(server.process.pid), []
        for _ in range(100):
            time.sleep(seconds / 100)
            sizes.append(process.memory_info().rss / 1e6)
        counts = sum((client.result() for client in clients), Counter[str]())
        assert all(server.call(raw_path(frame), frame.tobytes()) == (200, answer) for frame, answer in expected)
    return counts, [round(statistics.median(sizes[start : start + 10])) for start in range(0, 100, 10)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--soak", type=float, metavar="SECONDS")
    if soak_seconds := parser.parse_args().soak:
        print(*soak(soak_seconds), sep="\nMegabytes: ")
    else:
        header = [
            "Grey frame",
            "predict, ms",
            "Over HTTP",
            "predict_batch, frames/s",
            "Eight clients",
            "Share",
            "Without the clients' own time",
        ]
        print_markdown(header, [speed(name) for name in ("yolo11n-640-wide", "yolov8n-640")])
