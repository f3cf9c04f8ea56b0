"""The native back end beside edgesdk's own OpenVINO back end, from frame to boxes, on one bundle in FP32.

    python -m benchmarks.backends [WORKLOAD...] [--bundles FOLDER]

`python -m benchmarks.train_zoo drspd-yolov7` trains that checkpoint. A FOLDER holds bundles that exist already, each
named after its checkpoint: deimv2-atto.edge.
"""

import argparse
from pathlib import Path

import cv2

from benchmarks import contenders
from benchmarks.interleaving import interleaved_ms
from benchmarks.markdown import print_machine, print_markdown
from benchmarks.peers import CONF, score, timed_frames
from benchmarks.workloads import WORKLOADS, Workload
from edgesdk.bundle import read_bundle
from edgesdk.datasets import load_labelled_set

NAMES = ("deimv2-atto-320", "drspd-yolov7-128")


def row(workload: Workload, bundle: Path, rounds: int) -> list[str]:
    entrants = [contenders.ours(bundle, backend, "fp32") for backend in ("native", "openvino")]
    tools = {entrant: lambda frame, e=entrant: e.predict(frame, CONF) for entrant in entrants}
    native, openvino = interleaved_ms(tools, timed_frames(workload), rounds).values()
    scores = ["", ""]
    if workload.labelled:
        labelled = load_labelled_set(workload.labelled).in_order_of(read_bundle(bundle).manifest.names)
        frames = [cv2.imread(str(sample.image)) for sample in labelled.samples]
        scores = [f"{score(entrant, frames, labelled).map50:.3f}" for entrant in entrants]
    return [workload.name, f"{openvino / native:.2f}x", f"{native:.2f}", f"{openvino:.2f}", *scores]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(NAMES)}")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--bundles", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    rows = [
        row(workload, workload.bundle_in(arguments.bundles) or contenders.bundle_of(workload), arguments.rounds)
        for workload in (WORKLOADS[name] for name in arguments.names or NAMES)
    ]
    print_markdown(["Model and size", "Speed", "native, ms", "OpenVINO, ms", "mAP50: native", "mAP50: OpenVINO"], rows)
    print_machine()


if __name__ == "__main__":
    main()
