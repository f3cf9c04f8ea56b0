"""Whole and pruned models in INT8, beside the fastest peer, which runs the whole model.

    python -m benchmarks.pruning [WORKLOAD...] [--whole FOLDER] [--pruned FOLDER] [--no-pruning] [--no-bf16]

mAP50 is on `val`. Those frames pass or fail a conversion's result, but `train` chooses it. Bundles and exports are kept
in build/benchmarks. A FOLDER holds bundles that exist already, each named after its checkpoint: yolov8n-deeppcb.edge.
"""

import argparse
import contextlib
import sys
from pathlib import Path

import cv2

import edgesdk
from benchmarks import contenders
from benchmarks.interleaving import interleaved_ms
from benchmarks.markdown import print_machine, print_markdown
from benchmarks.peers import CONF, score, timed_frames
from benchmarks.workloads import WORKLOADS, Workload
from edgesdk.bundle import read_bundle
from edgesdk.datasets import load_labelled_set

# The most that pruning may cost in mAP50, and the seconds that it may take.
BUDGETS = {"yolov8n-640": (0.01, 900), "yolo11n-224": (0.01, 600), "yolov8n-user-640": (0.02, 1800)}
HEADER = (
    "Model", "Peer (whole), ms", "Whole", "Pruned", "Pruned against whole", "Fewer FLOPs",
    "mAP50: peer", "mAP50: whole", "mAP50: pruned",
)  # fmt: skip


def pruned_bundle_of(workload: Workload) -> Path:
    bundle = workload.folder / "pruned.edge"
    if not bundle.exists():
        max_drop, seconds = BUDGETS[workload.name]
        edgesdk.convert(
            workload.checkpoint,
            bundle,
            data=workload.labelled,
            imgsz=workload.imgsz,
            precision="int8",
            prune=True,
            max_drop=max_drop,
            time_limit=seconds,
        )
    return bundle


def row(workload: Workload, whole: Path, pruned: Path | None, rounds: int) -> list[str]:
    manifest = read_bundle(whole).manifest
    bundles = [whole, pruned] if pruned else [whole]
    ours = [contenders.ours(bundle, "auto", "int8") for bundle in bundles]
    peers = contenders.fastest_peers(workload, manifest)
    tools = {entrant: lambda frame, e=entrant: e.predict(frame, CONF) for entrant in ours + peers}
    times = interleaved_ms(tools, timed_frames(workload), rounds)
    print(workload.name, [(entrant.name, round(ms, 2)) for entrant, ms in times.items()], file=sys.stderr)
    peer = min(peers, key=times.__getitem__)
    speeds = [f"{times[peer] / times[entrant]:.2f}x ({times[entrant]:.1f} ms)" for entrant in ours]
    if pruned:
        less_work = manifest.cost.flops / read_bundle(pruned).manifest.cost.flops
        speeds += [f"{times[ours[0]] / times[ours[1]]:.2f}x", f"{less_work:.1f}x"]
    scores = []
    if workload.labelled and not workload.architecture:
        labelled = load_labelled_set(workload.labelled).in_order_of(manifest.names)
        frames = [cv2.imread(str(sample.image)) for sample in labelled.samples]
        scores = [f"{score(entrant, frames, labelled).map50:.3f}" for entrant in (peer, *ours)]
    first = [workload.checkpoint.stem, f"{times[peer]:.1f} ({peer.name})"]
    return [*first, *_padded(speeds, 4), *_padded(scores, 3)]


def _padded(cells: list[str], count: int) -> list[str]:
    return cells + [""] * (count - len(cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(BUDGETS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--whole", type=Path, metavar="FOLDER", help="of whole bundles in INT8")
    parser.add_argument("--no-bf16", action="store_true", help="hold OpenVINO to FP32 where it would take BF16")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--pruned", type=Path, metavar="FOLDER", help="of pruned bundles in INT8")
    only.add_argument("--no-pruning", action="store_true", help="only the whole models")
    arguments = parser.parse_args()
    contenders.keep_ultralytics_offline()
    rows = []
    precision = contenders.openvino_in_fp32() if arguments.no_bf16 else contextlib.nullcontext()
    with precision, contextlib.redirect_stdout(sys.stderr):  # the peers print
        for workload in (WORKLOADS[name] for name in arguments.names or BUDGETS):
            whole, pruned = workload.bundle_in(arguments.whole) or contenders.bundle_of(workload), None
            if workload.name in BUDGETS and not arguments.no_pruning:
                pruned = workload.bundle_in(arguments.pruned) or pruned_bundle_of(workload)
            rows.append(row(workload, whole, pruned, arguments.rounds))
    print_markdown(HEADER, rows)
    print_machine()


if __name__ == "__main__":
    main()
