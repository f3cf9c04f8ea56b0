"""What surrounds the network: preprocessing beside OpenCV, its share of `predict`, start-up time and memory.

python -m benchmarks.overheads
"""

import cv2
import numpy as np

from benchmarks.contenders import bundle_of, opencv_tensor
from benchmarks.interleaving import interleaved_ms
from benchmarks.markdown import print_markdown
from benchmarks.workloads import WORKLOADS
from edgesdk.bundle.manifest import Geometry
from edgesdk.evaluation.benchmark import benchmark
from edgesdk.images import list_images
from edgesdk.images.frame import as_frame
from edgesdk.inference.letterbox import letterbox


def main() -> None:
    files, geometry = list_images(WORKLOADS["yolo11n-640-wide"].frames), Geometry(640, 320, 640)
    canvas, rows = np.empty((3, geometry.height, geometry.width), np.uint8), []
    tools = {
        "ours": lambda frame: letterbox(as_frame(frame), geometry, canvas),
        "theirs": lambda frame: opencv_tensor(frame, geometry.width, geometry.height),
    }
    for name, mode in (("grey", cv2.IMREAD_GRAYSCALE), ("BGR", cv2.IMREAD_COLOR)):
        ours, theirs = interleaved_ms(tools, [cv2.imread(str(file), mode) for file in files] * 10, 9).values()
        rows.append((name, f"{ours:.3f}", f"{theirs:.3f}", f"**{theirs / ours:.1f}x**"))
    print_markdown(["2048x1000 to 640x320", "edgesdk, ms", "OpenCV and NumPy, ms", "Ratio"], rows)

    workload = WORKLOADS["yolov8n-640"]
    result = benchmark(bundle_of(workload), list_images(workload.frames)[:20], device="CPU", precision="fp32")
    outside = 1 - result.latency_ms["inference"].p50 / result.latency_ms["total"].p50
    figures = (f"{result.latency_ms['total'].p50:.1f}", f"{outside:.1%}", result.throughput_fps)
    print_markdown(
        ["Work", "`predict`, ms", "Outside the network", "`predict_batch`, frames/s", "First result, s", "Peak MB"],
        [(workload.name, *figures, f"{result.cold_start_s:.2f}", f"{result.peak_memory_mb:.0f}")],
    )


if __name__ == "__main__":
    main()
