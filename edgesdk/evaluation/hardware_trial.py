"""The process in which `hardware_test` tries one back end in one precision. It prints a line of JSON for each path."""

import faulthandler
import itertools
import json
import os
import sys
import time
from typing import Any

import msgspec
import numpy as np

from edgesdk import demo
from edgesdk.detector import Detector
from edgesdk.errors import EdgeSDKError
from edgesdk.evaluation.benchmark import Latency, time_each
from edgesdk.evaluation.hardware_test import PATHS, paths_for
from edgesdk.evaluation.verify import check_device
from edgesdk.synthetic import steel_strip

_FRAMES, _ROUNDS = 6, 4


def try_path(options: dict[str, Any]) -> dict[str, Any]:
    pictures = [steel_strip(*demo.FRAME_SIZE, seed=seed).image for seed in range(_FRAMES)]
    if options.get("tile"):
        pictures = [np.hstack(pair) for pair in itertools.pairwise(pictures)]
    start = time.perf_counter()
    with Detector(demo.BUNDLE, **options) as detector:
        start_seconds = time.perf_counter() - start
        frames = [detector.read(picture) for picture in pictures]
        check = check_device(detector, frames)
        latency = Latency.of(time_each(detector, frames * _ROUNDS)[0]["total"])
    if check.passed and not check.boxes:  # both sides share the preprocessing, and with it any fault there
        check = msgspec.structs.replace(check, passed=False, verdict="none of the planted defects was found")
    timing = {"start_s": round(start_seconds, 2), "latency_ms": latency, "step_downs": detector.step_downs}
    return msgspec.structs.asdict(check) | timing


def try_paths() -> None:
    options = json.load(sys.stdin)
    for path in paths_for(options["backend"], options["precision"]):
        if path == "no CUDA graph":
            os.environ["EDGESDK_CUDA_GRAPHS"] = "0"
        try:
            result = try_path(options | PATHS[path])
        except EdgeSDKError as error:
            result = {"passed": False, "verdict": f"{type(error).__name__}: {error}"}
        print(json.dumps(msgspec.to_builtins({"path": path, **result})), flush=True)


if __name__ == "__main__":
    faulthandler.enable()
    try_paths()
