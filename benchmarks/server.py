"""What the server adds to `predict`, and whether it stays right and bounded under abuse.

python -m benchmarks.server [--soak SECONDS]
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2

from benchmarks.contenders import bundle_of
from benchmarks.interleaving import interleaved_ms
from benchmarks.markdown import print_markdown
from benchmarks.workloads import WORKLOADS
from edgesdk import Detector
from edgesdk.images import list_images
from edgesdk.system.machine import usable_cores
from tests.server.served import call, raw_path, served
from tests.server.soak import soak

_CLIENTS, _ROUNDS, _FRAMES_A_ROUND = 8, 7, 160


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--soak", type=float, metavar="SECONDS")
    if soak_seconds := parser.parse_args().soak:
        with tempfile.TemporaryDirectory() as folder:
            print(*soak(soak_seconds, Path(folder)), sep="\nMegabytes: ")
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
