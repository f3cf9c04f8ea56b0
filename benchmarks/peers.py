"""edgesdk beside its peers, from frame in to boxes out, on the same checkpoints and frames.

    python -m benchmarks.peers [WORKLOAD...] [--accuracy | --commands | --triggered | --peers TEXT | --prepare]

Needs ../shared/data and benchmarks/requirements.txt. Bundles and exports are kept in build/benchmarks.
"""

import argparse
import contextlib
import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from benchmarks import contenders
from benchmarks.contenders import AS_IT_COMES, BEST_PRECISION, SAME_SHAPE, Contender, Rows
from benchmarks.interleaving import busy_neighbour, interleaved_ms, triggered_ms
from benchmarks.markdown import print_machine, print_markdown
from benchmarks.workloads import EXPORTS, WORKLOADS, Workload
from edgesdk import Detections
from edgesdk.bundle import read_bundle
from edgesdk.converters.inputs.samples import spread
from edgesdk.datasets import LabelledSet, load_labelled_set
from edgesdk.evaluation import Evaluation, evaluate
from edgesdk.evaluation.scores import MAP_CONF
from edgesdk.evaluation.verify import count_changes
from edgesdk.images import list_images

CONF = 0.25
FOLDER_IMAGES = 200
INTERVAL_SECONDS, TRIGGERED_FRAMES = 0.3, 20
_COMPARISONS = {AS_IT_COMES: "Default settings", SAME_SHAPE: "Both in FP32", BEST_PRECISION: "Both at their fastest"}
Table = Iterator[Sequence[object]]


def line_up(workload: Workload, peers: str = "", backend: str = "auto") -> list[Contender]:
    bundle = contenders.bundle_of(workload)
    manifest = read_bundle(bundle).manifest
    entrants = [contenders.ours(bundle, backend, "fp32", AS_IT_COMES, SAME_SHAPE)]
    if manifest.precision == "int8":
        entrants.append(contenders.ours(bundle, backend, "int8", BEST_PRECISION))
    return entrants + [peer for peer in contenders.peers(workload, manifest, "OpenVINO" in peers) if peers in peer.name]


def as_detections(rows: Rows, names: Sequence[str], frame: NDArray[np.uint8]) -> Detections:
    rows = np.asarray(rows, np.float32).reshape(-1, 6)
    labels = rows[:, 5].astype(np.int64)
    return Detections(rows[:, :4], rows[:, 4], labels, np.array(names)[labels], (frame.shape[1], frame.shape[0]))


def timed_frames(workload: Workload) -> list[NDArray[Any]]:
    return [cv2.imread(str(file)) for file in spread(list_images(workload.frames), max(4, 6400 // workload.imgsz))]


def score(entrant: Contender, frames: Sequence[NDArray[Any]], labelled: LabelledSet) -> Evaluation:
    results = [as_detections(entrant.predict(frame, MAP_CONF), labelled.names, frame) for frame in frames]
    return evaluate(results, labelled, conf=CONF)


def check_same_boxes(workload: Workload, entrants: Sequence[Contender], frames: Sequence[NDArray[np.uint8]]) -> None:
    """A ratio means nothing unless both sides did the same job."""
    names = read_bundle(contenders.bundle_of(workload)).manifest.names
    ours, *others = (
        [as_detections(entrant.predict(frame, CONF), names, frame) for frame in frames]
        for entrant in entrants
        if SAME_SHAPE in entrant.comparisons
    )
    for peer, results in zip([e for e in entrants if SAME_SHAPE in e.comparisons][1:], others, strict=True):
        changes = count_changes(zip(ours, results, strict=True), np.full(len(names), CONF, np.float32), 0.02)
        print(f"{workload.name}: {peer.name} against edgesdk: {changes}", file=sys.stderr)
        if peer.name.endswith("OpenVINO FP32") and (changes.lost or changes.invented or not changes.boxes):
            raise SystemExit(f"{peer.name} and edgesdk do not find the same boxes.")


class Duel(NamedTuple):
    """The fastest of ours beside the fastest peer, in milliseconds."""

    ours: float
    peer: float

    def __str__(self) -> str:
        return f"{self.peer / self.ours:.1f}x ({self.ours:.1f} / {self.peer:.1f})"


def speed(workload: Workload, rounds: int, peers: str, backend: str, load: str) -> list[Duel | None]:
    entrants = line_up(workload, peers, backend)
    usual = timed_frames(workload)
    check_same_boxes(workload, entrants, usual)
    frames, conf = {
        "usual": (usual, CONF),
        "empty": ([np.full_like(f, 128) for f in usual], CONF),
        "crowded": (usual, MAP_CONF),
    }[load]
    tools = {entrant: lambda frame, e=entrant: e.predict(frame, conf) for entrant in entrants}
    times = interleaved_ms(tools, frames, rounds)
    print(workload.name, {entrant.name: round(ms, 2) for entrant, ms in times.items()}, file=sys.stderr)
    return [_duel(times, each) for each in _COMPARISONS]


def draw_chart(path: Path, duels: Mapping[str, Sequence[Duel | None]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 0.9 + 0.5 * len(duels)), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Speed, as a multiple of the fastest peer's", yticks=range(len(duels)), yticklabels=list(duels)
    )
    for column, title in enumerate(_COMPARISONS.values()):
        bars = {
            row + 0.27 * (column - 1): duel.peer / duel.ours
            for row, each in enumerate(duels.values())
            if (duel := each[column])
        }
        axes.bar_label(axes.barh(list(bars), list(bars.values()), 0.27, label=title), fmt="%.1f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def triggered(workload: Workload, rounds: int) -> Table:
    entrants = [entrant for entrant in line_up(workload, "OpenVINO") if BEST_PRECISION in entrant.comparisons]
    if not entrants:
        return
    frames = [cv2.imread(str(file)) for file in spread(list_images(workload.frames), TRIGGERED_FRAMES)]
    tools = {entrant: lambda frame, e=entrant: e.predict(frame, CONF) for entrant in entrants}
    interleaved_ms(tools, frames, 1)  # the first calls are slow
    for machine, load in (("idle", contextlib.nullcontext()), ("one core busy", busy_neighbour())):
        with load:
            times = triggered_ms(tools, frames, rounds, INTERVAL_SECONDS)
        shares = ({entrant: float(np.percentile(ms, share)) for entrant, ms in times.items()} for share in (50, 95))
        yield workload.name, machine, *(_duel(each, BEST_PRECISION) for each in shares)


def _duel(times: Mapping[Contender, float], comparison: str) -> Duel | None:
    """Either side's best precision may be FP32."""
    if not any(entrant.is_ours and comparison in entrant.comparisons for entrant in times):
        return None
    wanted = {comparison, SAME_SHAPE} if comparison == BEST_PRECISION else {comparison}
    return Duel(
        *(
            min(ms for entrant, ms in times.items() if entrant.comparisons & wanted and entrant.is_ours == side)
            for side in (True, False)
        )
    )


def accuracy(workload: Workload) -> Table:
    if workload.labelled is None or workload.architecture:
        return
    names = read_bundle(contenders.bundle_of(workload)).manifest.names
    labelled = load_labelled_set(workload.labelled).in_order_of(names)
    frames = [cv2.imread(str(sample.image)) for sample in labelled.samples]
    entrants = line_up(workload, "OpenVINO")
    tools = {entrant: lambda frame, e=entrant: e.predict(frame, CONF) for entrant in entrants}
    for entrant, ms in interleaved_ms(tools, spread(frames, 20), 5).items():
        own = score(entrant, frames, labelled)
        yield workload.name, entrant.name, *(f"{v:.3f}" for v in (own.map50, own.map, own.recall)), f"{ms:.1f}"


def commands(workload: Workload, rounds: int) -> Table:
    if workload.family != "ultralytics":
        return
    bin_folder = Path(sys.executable).parent
    exported = contenders.ultralytics_export(workload, "openvino", (workload.imgsz,) * 2)
    with tempfile.TemporaryDirectory() as folder:
        for index, file in zip(range(FOLDER_IMAGES), itertools.cycle(list_images(workload.frames)), strict=False):
            shutil.copy(file, Path(folder, f"{index}{file.suffix}"))
        lines = (
            [bin_folder / "edgesdk", "predict", contenders.bundle_of(workload), folder, "--precision", "fp32"],
            [bin_folder / "yolo", "predict", f"model={exported}", f"source={folder}", "save=False", "task=detect"],
        )
        seconds: tuple[list[float], ...] = ([], [])
        for _, (line, times) in itertools.product(range(1 + rounds), zip(lines, seconds, strict=True)):
            start = time.perf_counter()
            subprocess.run(line, check=True, capture_output=True, cwd=EXPORTS)
            times.append(time.perf_counter() - start)
    ours, theirs = (statistics.median(times[1:]) for times in seconds)  # the first round fills caches
    yield workload.name, f"{ours:.2f}", f"{theirs:.2f}", f"**{theirs / ours:.2f}x**"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--no-bf16", action="store_true", help="hold OpenVINO to FP32 in all peers, as on most processors"
    )
    parser.add_argument("--backend", default="auto", help="edgesdk's, through the API")
    parser.add_argument(
        "--frames", choices=["usual", "empty", "crowded"], default="usual", help="crowded: at conf 0.001"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE.png", help="also draw the table")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--accuracy", action="store_true", help="score each tool on the labelled sets")
    only.add_argument("--commands", action="store_true", help="time the command lines, and not the API")
    only.add_argument(
        "--triggered", action="store_true", help="p95 with a part every 0.3 s, alone and beside a busy core"
    )
    only.add_argument("--peers", default="", metavar="TEXT", help="time only the peers so named")
    only.add_argument("--prepare", action="store_true", help="only convert and export")
    arguments = parser.parse_args()
    workloads = [WORKLOADS[name] for name in arguments.names or WORKLOADS]
    workloads = [workload for workload in workloads if workload.architecture or workload.checkpoint.exists()]
    contenders.keep_ultralytics_offline()

    tables = []
    precision = contenders.openvino_in_fp32() if arguments.no_bf16 else contextlib.nullcontext()
    with precision, contextlib.redirect_stdout(sys.stderr):  # the peers print
        if arguments.prepare:
            for workload in workloads:
                line_up(workload)
        elif arguments.triggered:
            header = ["Work", "Machine", "p50, best precision", "p95, best precision"]
            tables.append((header, [row for workload in workloads for row in triggered(workload, arguments.rounds)]))
        elif arguments.accuracy:
            header = ["Work", "Tool", "mAP50", "mAP50-95", "Recall", "ms"]
            tables.append((header, [row for workload in workloads for row in accuracy(workload)]))
        else:
            if not arguments.commands:
                options = arguments.rounds, arguments.peers, arguments.backend, arguments.frames
                duels = {workload.name: speed(workload, *options) for workload in workloads}
                rows = [(name, *(duel or "" for duel in each)) for name, each in duels.items()]
                tables.append((["Model and size", *_COMPARISONS.values()], rows))
                if arguments.chart:
                    draw_chart(arguments.chart, duels)
            else:
                header = [f"{FOLDER_IMAGES} images", "`edgesdk predict`, s", "`yolo predict`, s", "Ratio"]
                tables.append((header, [row for workload in workloads for row in commands(workload, 2)]))
    for header, rows in tables:
        print_markdown(header, rows)
    print_machine()


if __name__ == "__main__":
    main()
