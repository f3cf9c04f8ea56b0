"""The table of docs/fp16.md: mAP50 in FP32, and in guarded FP16 with true half-precision rounding.

    python -m benchmarks.fp16_accuracy [MODEL...] [--data SET]

By default, every checkpoint that benchmarks.train_zoo has left in runs/zoo/, on NEU-DET.
"""

import argparse
import tempfile
from pathlib import Path

import edgesdk
from benchmarks.train_zoo import NEU_DET, RECIPES, RUNS
from edgesdk.bundle import Bundle, read_bundle
from edgesdk.bundle.manifest import Graph
from edgesdk.converters.fp16.rounding import with_true_rounding
from edgesdk.converters.graph.models import parse, serialize
from edgesdk.datasets import LabelledSet, load_labelled_set
from edgesdk.evaluation import evaluate_detector
from edgesdk.runtimes import BACKENDS, Executable
from edgesdk.runtimes.onnxruntime import OnnxRuntime, OnnxRuntimeExecutable, open_session

ALLOWED_LOSS = 0.003


class _Unoptimised(OnnxRuntimeExecutable):
    def serialize(self) -> bytes:
        assert self._model is not None
        return self._model


class RoundingRuntime(OnnxRuntime):
    """A back end that runs a bundle's FP16 graphs as a GPU does, rounding after every operator."""

    name = "rounding"
    precisions = ("fp16",)

    def compile(self, graph: Graph, model: bytes) -> Executable:
        rounded = serialize(with_true_rounding(parse(model)))
        return _Unoptimised(graph, open_session(rounded, optimize=False), rounded)


def map50(bundle: Bundle, backend: str, labelled: LabelledSet) -> float:
    with edgesdk.Detector(bundle, backend=backend) as detector:
        return evaluate_detector(detector, labelled).map50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--data", type=Path, default=NEU_DET / "data.yaml")
    arguments = parser.parse_args()
    models = arguments.models or [path for name in RECIPES if (path := RUNS / f"{name}.safetensors").exists()]
    if not models:
        parser.error("There is no checkpoint in runs/zoo/. Run benchmarks.train_zoo first, or name a model.")
    labelled = load_labelled_set(arguments.data)
    BACKENDS[RoundingRuntime.name] = f"{__name__}:RoundingRuntime"

    print("| Model | Nodes in FP32 | Output error | mAP50, FP32 | mAP50, FP16 | Loss |\n|---|---|---|---|---|---|")
    losses = []
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            half = edgesdk.convert(model, Path(folder, "model.edge"), data=arguments.data, precision="fp16").fp16[0]
            bundle = read_bundle(Path(folder, "model.edge"))
            full, rounded = map50(bundle, "openvino", labelled), map50(bundle, "rounding", labelled)
        losses.append(full - rounded)
        kept = f"{sum(half.kept_in_fp32.values())} of {half.nodes}"
        print(
            f"| {model.stem} | {kept} | {half.error:.2%} | {full:.4f} | {rounded:.4f} | {losses[-1]:.4f} |", flush=True
        )
    if max(losses) > ALLOWED_LOSS:
        raise SystemExit(f"A model loses more than {ALLOWED_LOSS} of mAP50.")


if __name__ == "__main__":
    main()
