"""Retrain the demo model on synthetic frames, and rebuild its files in edgesdk/demo/.

    python -m benchmarks.zoo_demo

The checkpoint in runs/demo/ is reused: delete it to train again.
"""

import logging
import warnings
from pathlib import Path

import onnx
import torch

import edgesdk
from benchmarks.train_zoo import ROOT
from edgesdk import demo
from edgesdk.bundle import read_bundle, write_bundle
from edgesdk.cli.eval import print_scores
from edgesdk.converters.graph.opset import OPSET
from edgesdk.datasets import load_labelled_set
from edgesdk.evaluation import evaluate_detector
from edgesdk.synthetic import write_yolo_set
from edgesdk.zoo import TrainingOptions, load_checkpoint, train

RUN = ROOT / "runs" / "demo"
RECIPE = TrainingOptions(imgsz=320, width=0.125, depth=0.5, epochs=28, batch=8)


def export(checkpoint: Path, output: Path) -> None:
    """With dynamic sides, so that `convert` can fit it to any frame, and with the metadata that YOLOv5 writes."""
    network = load_checkpoint(checkpoint)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, RECIPE.imgsz // 2, RECIPE.imgsz),),
            output,
            dynamo=False,
            opset_version=OPSET,
            input_names=["images"],
            output_names=["candidates"],
            dynamic_axes={"images": {2: "height", 3: "width"}, "candidates": {1: "count"}},
        )
    model = onnx.load(output)
    for node in model.graph.node:
        node.doc_string = ""  # may hold this machine's paths
    facts = {"names": network.names, "stride": max(network.stride), "imgsz": network.imgsz}
    onnx.helper.set_model_props(model, {key: repr(value) for key, value in facts.items()})
    onnx.save(model, output)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("edgesdk").setLevel(logging.INFO)
    torch.set_num_threads(1)
    data, checkpoint = RUN / "data" / "data.yaml", RUN / "steel.safetensors"
    if not data.exists():
        write_yolo_set(data.parent, train=1200, val=200, width=demo.FRAME_SIZE[0], height=demo.FRAME_SIZE[1])
    if not checkpoint.exists():
        train("yolov5s", data, checkpoint, RECIPE)
    export(checkpoint, demo.ONNX_MODEL)
    edgesdk.convert(demo.ONNX_MODEL, demo.BUNDLE, data=data, precision="int8")
    # `doctor --test` needs every precision, and the demo shows the default one.
    write_bundle(read_bundle(demo.BUNDLE).with_manifest(precision="fp32"), demo.BUNDLE)
    with edgesdk.Detector(demo.BUNDLE) as detector:
        print_scores(evaluate_detector(detector, load_labelled_set(data)))
