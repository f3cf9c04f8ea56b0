"""What the server adds to `predict`, and whether it stays right and bounded under abuse.

python -m benchmarks.server [--soak SECONDS]
"""

import argparse
import contextlib
import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2

from benchmarks.contenders import bundle_of
from benchmarks.interleaving import interleaved_ms
from benchmarks.markdown import print_markdown
from benchmarks.workloads import EXPORTS, WORKLOADS
from edgesdk import Detector, convert
from edgesdk.images import list_images
from edgesdk.system.concurrency import ordered_map
from edgesdk.system.machine import usable_cores
from tests.server.served import call, raw_path, served
from tests.server.soak import soak

_CLIENTS, _ROUNDS, _FRAMES_A_ROUND = 8, 7, 120
_Job = tuple[str, Any]


def speed(bundles: Mapping[str, Path], folder: Path) -> list[str]:
    """The models take the frames in turn. In Python too, they share one pool of threads."""
    frames = [cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in list_images(folder)[:10]]
    batch = list(itertools.islice(zip(itertools.cycle(bundles), itertools.cycle(frames)), _FRAMES_A_ROUND))
    with contextlib.ExitStack() as opened, ThreadPoolExecutor(_CLIENTS) as pool:
        server = opened.enter_context(
            served(*(f"{name}={path}" for name, path in bundles.items()), "--precision", "fp32")
        )
        detectors = {name: opened.enter_context(Detector(path, precision="fp32")) for name, path in bundles.items()}
        own_ms: list[float] = []
        connections = [server.connect() for _ in range(_CLIENTS)]

        def predict(job: _Job, bulk: bool = False) -> None:
            detectors[job[0]].predict(job[1], bulk=bulk)

        def predict_all(many: list[_Job]) -> None:
            workers = max(detector.workers for detector in detectors.values())
            list(ordered_map(functools.partial(predict, bulk=True), many, workers))

        def post(job: _Job, client: int = 0) -> None:
            assert (
                call(connections[client], raw_path(job[1], model=job[0], part=client), job[1].data.cast("B"))[0] == 200
            )

        def post_all(many: list[_Job]) -> None:
            start = time.process_time()
            list(pool.map(lambda client: [post(job, client) for job in many[client::_CLIENTS]], range(_CLIENTS)))
            own_ms.append(1000 * (time.process_time() - start) / usable_cores())

        direct, over_http = interleaved_ms({0: predict, 1: post}, batch[:30], _ROUNDS).values()
        batched, clients = interleaved_ms({0: predict_all, 1: post_all}, [batch], _ROUNDS).values()
    rates = (f"{1000 * len(batch) / ms:.0f}" for ms in (batched, clients))
    return [
        "{1}x{0}, ".format(*frames[0].shape) + ", ".join(bundles),
        f"{direct:.2f}",
        f"+{over_http - direct:.2f}",
        *rates,
        f"{batched / clients:.0%}",
        f"{batched / (clients - statistics.median(own_ms)):.0%}",
    ]


def three_models() -> dict[str, Path]:
    bundles = {}
    for checkpoint in (WORKLOADS[name].checkpoint for name in ("yolov8n-640", "yolov8n-user-640", "yolo11n-224")):
        bundles[checkpoint.stem] = bundle = EXPORTS / "line" / f"{checkpoint.stem}.edge"
        if not bundle.exists():
            convert(checkpoint, bundle, imgsz=640, frame=(640, 640))
    return bundles


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--soak", type=float, metavar="SECONDS")
    if soak_seconds := parser.parse_args().soak:
        with tempfile.TemporaryDirectory() as folder:
            print(*soak(soak_seconds, Path(folder)), sep="\nMegabytes: ")
    else:
        header = [
            "Grey frame and models",
            "predict, ms",
            "Over HTTP",
            "In Python, frames/s",
            "Eight clients",
            "Share",
            "Without the clients' own time",
        ]
        wide = WORKLOADS["yolo11n-640-wide"]
        print_markdown(
            header,
            [speed(three_models(), WORKLOADS["yolov8n-640"].frames), speed({wide.name: bundle_of(wide)}, wide.frames)],
        )
