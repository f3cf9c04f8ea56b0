"""Where the native back end spends a frame, by kind of step.

python -m benchmarks.steps [WORKLOAD...] [--int8]
"""

import math
import sys
from collections import defaultdict
from typing import Any

import numpy as np

from benchmarks.contenders import bundle_of
from benchmarks.markdown import print_markdown
from benchmarks.workloads import WORKLOADS, Workload
from edgesdk.bundle import read_bundle
from edgesdk.bundle.manifest import DETECTOR, TRUNK, Precision
from edgesdk.converters.inputs.pixels import frame_pixels
from edgesdk.images import list_images
from edgesdk.runtimes import open_runtime
from edgesdk.runtimes.native.runtime import NativeExecutable, NativeSlot
from edgesdk.runtimes.native.steps import PACKED_CHANNELS, RECORD, Kind

RUNS = 300


def describe(step: Any) -> tuple[str, int]:
    """Its kind, and the multiply-adds that a plain convolution would take for it."""
    kind, (rows, columns) = Kind(step["kind"]), step["kernel"]
    if kind < Kind.CONVOLVE:
        return kind.name.lower(), 0
    products = math.prod(step["out"]["shape"]) * step["in"]["shape"][-1] * rows * columns
    products *= PACKED_CHANNELS ** (step["out"]["is_packed"] + step["in"]["is_packed"])
    name = f"{kind.name.lower()} {rows}x{columns}, stride {step['stride'][0]}"
    return f"{name}, integers" if step["in"]["is_packed"] else name, products


def profile(workload: Workload, precision: Precision) -> list[tuple[str, ...]]:
    bundle = read_bundle(bundle_of(workload))
    network = open_runtime("native").load(bundle, TRUNK if bundle.manifest.sparse else DETECTOR, precision)
    with network.slot() as slot:
        assert isinstance(network, NativeExecutable)
        assert isinstance(slot, NativeSlot)
        slot.input[...] = frame_pixels(list_images(workload.frames)[0], bundle.manifest)
        seconds = np.median([slot.time_steps() for _ in range(RUNS)], axis=0)
    totals: dict[str, Any] = defaultdict(int)
    for step, own in zip(np.frombuffer(network.program.steps, RECORD), seconds, strict=True):
        name, products = describe(step)
        totals[name] += np.array([own, products])
    return [
        (name, f"{1000 * own:.2f}", f"{own / seconds.sum():.0%}", f"{products / own / 1e9:.0f}" if products else "")
        for name, (own, products) in sorted(totals.items(), key=lambda item: -item[1][0])
    ]


if __name__ == "__main__":
    for name in [name for name in sys.argv[1:] if name != "--int8"] or ["yolo11n-640-wide"]:
        rows = profile(WORKLOADS[name], "int8" if "--int8" in sys.argv else "fp32")
        print_markdown([name, "ms", "Share", "Plain multiply-adds, G/s"], rows)
