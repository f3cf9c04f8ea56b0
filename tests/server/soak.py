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

_CLIENTS, _MODELS = 16, ("top", "bottom", "edge")


def abuse(server: Served, expected: list[tuple[Any, Any]], seconds: float, seed: int) -> Counter[str]:
    """Good frames among bad bodies and cut connections. A good frame must get its own answer, or be told to wait."""
    choice, counts, end = random.Random(seed), Counter[str](), time.monotonic() + seconds
    while time.monotonic() < end:
        (frame, answer), kind = (
            choice.choice(expected),
            choice.choice(["good"] * 4 + ["cut", "short", "noise", "black", "huge"]),
        )
        model = choice.choice(_MODELS)
        body, path = frame.tobytes(), raw_path(frame, model=model, part=choice.random())
        if kind in ("cut", "huge"):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", server.port)) as raw:
                length = len(body) if kind == "cut" else 10**10
                head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
                raw.sendall(head.encode() + body[: choice.randrange(len(body))])
            counts["cut"] += 1
            continue
        bad = {
            "short": (path, body[:-1]),
            "noise": (f"/predict?model={model}", choice.randbytes(999)),
            "black": (path, bytes(len(body))),
        }
        try:
            status, reply = server.call(*bad.get(kind, (path, body)))
        except (OSError, http.client.HTTPException):
            counts["no reply"] += 1
            continue
        is_right = (
            (status, reply.get("detections"), reply["model"]) == (200, answer, model)
            if kind == "good"
            else status in (400, 422)
        )
        counts[
            "busy" if status == 503 else "wrong" if not is_right else "inspected" if kind == "good" else "refused"
        ] += 1
    return counts


def scan(server: Served, frame: Any, seconds: float) -> Counter[str]:
    """Coil after coil, with a page that watches. A chunk that finds the queue full is sent again."""
    counts, end, coil, row = Counter[str](), time.monotonic() + seconds, 0, 0
    while time.monotonic() < end:
        if row < 20 * len(frame):
            status, reply = server.call(
                raw_path(frame, "/strip", model="edge", part=coil, first_row=row), frame.tobytes()
            )
            row = reply.get("next_row", row)
        elif (status := server.call(f"/strip/end?model=edge&part={coil}", b"")[0]) == 200:
            coil, row = coil + 1, 0
        counts[{200: "chunks", 503: "busy"}.get(status, "wrong")] += 1
        if status == 200 and server.call("/recent?pictures_after=0")[0] != 200:
            counts["wrong"] += 1
    return counts


def soak(seconds: float, folder: Path) -> tuple[Counter[str], list[float]]:
    """The outcomes, and the server's megabytes in each tenth of the time."""
    frames = [steel_strip(2048, 1000, seed=seed).image for seed in range(6)]
    bundle = folder / "steel.edge"
    convert(demo.ONNX_MODEL, bundle, frame=(2048, 1000))
    arguments = (
        *(f"{name}={bundle}" for name in _MODELS),
        "--keep",
        folder / "keep",
        "--keep-mb",
        20,
        "--max-queue",
        4,
    )
    with served(*arguments) as server, ThreadPoolExecutor(_CLIENTS + 1) as pool:

        def answer_for(frame: Any) -> Any:
            return server.call(raw_path(frame, model="top"), frame.tobytes())[1]["detections"]

        expected = [(frame, answer_for(frame)) for frame in frames]
        assert all(answer for _, answer in expected)
        clients = [pool.submit(abuse, server, expected, seconds, seed) for seed in range(_CLIENTS)]
        clients.append(pool.submit(scan, server, frames[0][:400], seconds))
        process, sizes = psutil.Process(server.process.pid), []
        for _ in range(100):
            time.sleep(seconds / 100)
            sizes.append(process.memory_info().rss / 1e6)
        counts = sum((client.result() for client in clients), Counter[str]())
        assert all(answer_for(frame) == answer for frame, answer in expected)
    assert 0 < sum(file.stat().st_size for file in (folder / "keep").glob("*/*/*")) <= 20e6
    return counts, [round(statistics.median(sizes[start : start + 10])) for start in range(0, 100, 10)]
