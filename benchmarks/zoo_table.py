"""Print the rows of the table in docs/models.md: size, mAP on NEU-DET val, and latency.

    python -m benchmarks.zoo_table [NAME...]

Each checkpoint in runs/zoo/ (trained first if it is missing) is converted, and scored both through its bundle and in
torch. Scores are kept beside the bundle and reused, so a second run only measures latency: give it an idle machine.
"""

from pathlib import Path

import msgspec

import edgesdk
from benchmarks.train_zoo import RECIPES, parse_arguments, trained_checkpoint
from edgesdk.bundle.manifest import Cost
from edgesdk.converters.graph.cost import count_cost
from edgesdk.converters.importers.source import static_graph
from edgesdk.converters.importers.torch_module import TorchModule
from edgesdk.datasets import LabelledSet, load_labelled_set
from edgesdk.evaluation import Evaluation, evaluate_detector
from edgesdk.evaluation.benchmark import benchmark
from edgesdk.zoo import load_checkpoint
from edgesdk.zoo.network import Yolo
from edgesdk.zoo.scoring import score_network

COLUMNS = (
    "Network", "Width", "Parameters", "GFLOPs", "mAP50", "mAP50-95", "mAP50 in torch", "Precision", "Recall",
    "Located", "Named correctly", "Latency (ms)",
)  # fmt: skip


class Scores(msgspec.Struct):
    bundle: Evaluation
    torch_map50: float
    detector: Cost
    classifier: Cost | None
    """For one crop."""


def score(checkpoint: Path, bundle: Path, data: Path, val: LabelledSet, threads: int) -> Scores:
    manifest = edgesdk.convert(checkpoint, bundle, data=data).manifest
    with edgesdk.Detector(bundle, device="CPU", threads=threads) as detector:
        through_bundle = evaluate_detector(detector, val)
    network = load_checkpoint(checkpoint)
    assert isinstance(network, Yolo)
    classifier = None
    if network.second_stage is not None:
        side = network.second_stage.crop_rules["size"]
        classifier = count_cost(static_graph(TorchModule.copy_of(network.second_stage), side, side))
    return Scores(
        through_bundle, score_network(network, manifest.geometry, val).map50, manifest.source_cost, classifier
    )


def row(name: str, data: Path, threads: int) -> list[str]:
    checkpoint, val = trained_checkpoint(name, data), load_labelled_set(data)
    bundle, record = checkpoint.with_suffix(".edge"), checkpoint.with_suffix(".scores.json")
    if not record.exists() or record.stat().st_mtime < checkpoint.stat().st_mtime:
        record.write_bytes(msgspec.json.encode(score(checkpoint, bundle, data, val, threads)))
    else:
        edgesdk.convert(checkpoint, bundle, data=data)  # latency is that of today's converter
    scores = msgspec.json.decode(record.read_bytes(), type=Scores)
    frames = [sample.image for sample in val.samples]
    timing = benchmark(bundle, frames, runs=len(frames), device="CPU", threads=threads)
    costs = [cost for cost in (scores.detector, scores.classifier) if cost]
    result = scores.bundle
    return [
        f"`{name}`",
        f"{RECIPES[name].width:g}",
        " + ".join(f"{cost.parameters / 1e6:.2f} M" for cost in costs),
        " + ".join(f"{cost.flops / 1e9:.3f}" for cost in costs),
        *(f"{share:.3f}" for share in (result.map50, result.map, scores.torch_map50, result.precision, result.recall)),
        *(f"{share or 0:.3f}" for share in (result.located, result.named_correctly)),
        f"{timing.latency_ms['total'].p50:.2f}",
    ]


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for name in arguments.names:
        print("| " + " | ".join(row(name, arguments.data, arguments.threads)) + " |", flush=True)
