"""Whether the server stays right and bounded among bad requests."""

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

import psutil

from edgesdk import convert, demo
from edgesdk.synthetic import steel_strip
from tests.server.served import Served, raw_path, served

_CLIENTS = 16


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


def soak(seconds: float, folder: Path) -> tuple[Counter[str], list[float]]:
    """The outcomes, and the server's megabytes in each tenth of the time."""
    frames = [steel_strip(2048, 1000, seed=seed).image for seed in range(6)]
    bundle = folder / "steel.edge"
    convert(demo.ONNX_MODEL, bundle, frame=(2048, 1000))
    with served(bundle, "--max-queue", 4) as server, ThreadPoolExecutor(_CLIENTS) as pool:
        expected = [(frame, server.call(raw_path(frame), frame.tobytes())[1]) for frame in frames]
        assert all(answer["detections"] for _, answer in expected)
        clients = [pool.submit(abuse, server, expected, seconds, seed) for seed in range(_CLIENTS)]
        process, sizes = psutil.Process(server.process.pid), []
        for _ in range(100):
            time.sleep(seconds / 100)
            sizes.append(process.memory_info().rss / 1e6)
        counts = sum((client.result() for client in clients), Counter[str]())
        assert all(server.call(raw_path(frame), frame.tobytes()) == (200, answer) for frame, answer in expected)
    return counts, [round(statistics.median(sizes[start : start + 10])) for start in range(0, 100, 10)]
