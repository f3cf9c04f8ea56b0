"""A pass/fail station. A part passes only if its frame was inspected and nothing was found.

    python examples/station.py --rejects rejects/

Replace `camera` with your camera's SDK, and `actuate` with your PLC's output.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

from edgesdk import Detector, StreamResult, Tagged, demo
from edgesdk.synthetic import steel_strip
from edgesdk.writers import Keeper


def camera(parts: int) -> Iterator[Tagged]:
    """Each frame with its trigger count. The lamp fails at part 4, and the frame of part 7 is lost."""
    for part in range(parts):
        time.sleep(0.1)
        frame = steel_strip(*demo.FRAME_SIZE, seed=part, defects=2 * (part % 3 == 2)).image
        if part != 7:
            yield Tagged(frame // 20 if part == 4 else frame, part)


def actuate(part: int, fault: str | None) -> None:
    print(f"part {part}: REJECT, {fault}" if fault else f"part {part}: pass", flush=True)


def fault_of(result: StreamResult) -> str | None:
    if result.error:
        return f"not inspected: {result.error}"
    return ", ".join(sorted(set(result.detections.class_name))) if len(result.detections) else None


def run(detector: Detector, parts: int, keeper: Keeper) -> None:
    following = 0
    try:
        for result in detector.stream(camera(parts), live=True, backlog=4, on_error="yield"):
            # The trigger count shows the frames that the camera lost as well as those that the stream dropped.
            for part in range(following, result.tag):
                actuate(part, "not inspected: its frame was dropped")
            actuate(result.tag, fault_of(result))
            following = result.tag + 1
            keeper.add(result.frame, result.error or result.detections, part=result.tag)
    finally:
        for part in range(following, parts):
            actuate(part, "not inspected: the station stopped")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bundle", default=demo.BUNDLE, help="converted with --data, so that it knows the exposure")
    parser.add_argument("--rejects", type=Path, default="rejects", help="gets their raw frames, with labels")
    parser.add_argument("--keep-mb", type=float, default=1000, help="beyond this, the oldest of those go")
    parser.add_argument("--parts", type=int, default=10)
    arguments = parser.parse_args()
    with (
        Detector(arguments.bundle, check_exposure=True) as detector,
        Keeper(arguments.rejects, arguments.keep_mb) as keeper,
    ):
        run(detector, arguments.parts, keeper)
