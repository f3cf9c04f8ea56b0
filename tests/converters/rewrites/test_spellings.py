"""Every spelling converts inside a detector, to the same numbers and to operators that every back end likes."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import edgesdk
from edgesdk import zoo
from edgesdk.bundle import read_bundle
from edgesdk.bundle.summary import summary_rows
from edgesdk.converters.fp16.guard import guard
from edgesdk.converters.graph.models import serialize
from edgesdk.converters.graph.nodes import attribute, constant
from edgesdk.converters.inputs.pixels import source_tensor, take_pixels
from edgesdk.converters.rewrites import rewrite_graph
from edgesdk.system.arrays import relative_error
from tests.converters.rewrites.models import (
    CHANNELS,
    as_if_trained,
    bundled,
    graph_of,
    noise,
    operators,
    run,
    small_detector,
)
from tests.converters.rewrites.spellings import SPELLINGS, conv
from tests.converters.support import assert_native_takes
from tests.runtimes.tensorrt.real_builds import RTX, build
from tests.support import patch_frame

# What must be gone from the blocks whose names start so.
GONE = {
    "spd": {"Slice", "Transpose", "SpaceToDepth"},
    "focus": {"Slice", "Concat"},
    "gnconv": {"Split"},
    "horblock": {"Split", "Transpose", "Gemm", "LayerNormalization"},
    "attention": {"Pad"},
    "simam": {"ReduceSum"},
    "cbam": {"MaxPool", "AveragePool"},
    "eca": {"AveragePool"},
    "gam": {"Gemm", "MatMul"},
    "coordinate": {"AveragePool"},
    "drconv": {"ScatterElements"},
    "fusion": {"Div"},
    "repconv": {"Add", "BatchNormalization"},
    "implicit": {"Add", "Mul"},
    "c2f": set(),
    "spp": set(),
    "top-down": {"Concat"},
}


def awkward_nodes(model):
    return [
        node.name
        for node in model.graph
        if node.domain
        or not onnx.defs.has(node.op_type)
        or node.op_type.startswith(("If", "Loop", "Scatter"))
        or (node.op_type == "Conv" and constant(node.inputs[1]) is None)
        or (node.op_type == "Slice" and len(node.inputs) == 5 and (constant(node.inputs[4]) != 1).any())
    ]


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_block_alone_is_rewritten_to_the_same_numbers(name):
    block, tensor = as_if_trained(lambda: SPELLINGS[name](CHANNELS)), noise(1, CHANNELS, 10, 14)
    model, records = rewrite_graph(graph_of(block, tensor))
    onnx.checker.check_model(serialize(model), full_check=True)
    assert relative_error(block(torch.tensor(tensor)).numpy(), run(model, tensor)) < 1e-5
    assert not GONE[name.split()[0].rstrip(",")] & operators(model).keys()
    assert not [record for record in records if record.declined]


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_detector_with_the_block_converts(name, tmp_path):
    model = small_detector(SPELLINGS[name])
    report = edgesdk.convert(model, tmp_path / "model.edge", precision="fp16")
    if not name.startswith(("drconv", "eca")) and "FFT" not in name:
        assert_native_takes(report)
    if name.startswith("attention"):
        assert found_blocks(report) == {"1 x EfficientViT attention"}
    bundle = read_bundle(tmp_path / "model.edge")
    assert not awkward_nodes(bundled(bundle))

    frame = patch_frame(size=(64, 64))
    pixels = np.ascontiguousarray(frame.transpose(2, 0, 1)[None, ::-1])
    expected = model.head(model.block(model.stem(torch.tensor(source_tensor(pixels, 3))))).numpy()
    with edgesdk.Detector(bundle, backend="openvino") as detector:
        (actual,) = detector.raw_outputs(frame).values()
    assert relative_error(expected, actual) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", SPELLINGS)
def test_tensorrt_builds_the_rewritten_block_in_guarded_fp16(name):
    pytest.importorskip(RTX)
    block = as_if_trained(lambda: nn.Sequential(conv(3, CHANNELS), SPELLINGS[name](CHANNELS)))
    model, _ = rewrite_graph(take_pixels(graph_of(block, noise(1, 3, 4, 4))))
    assert build(serialize(guard("block", model)[0]))


def test_spp_needs_only_its_smallest_window():
    block, tensor = as_if_trained(lambda: SPELLINGS["spp"](CHANNELS)), noise(1, CHANNELS, 16, 16)
    pools = [node for node in rewrite_graph(graph_of(block, tensor))[0].graph if node.op_type == "MaxPool"]
    assert [attribute(pool, "kernel_shape") for pool in pools] == [(5, 5)] * 3


def test_rewrites_are_reported_repeatable_and_optional(tmp_path):
    model = small_detector(SPELLINGS["spd into a concat"])
    first, second, plain = (tmp_path / f"{name}.edge" for name in ("first", "second", "plain"))
    report = edgesdk.convert(model, first)
    edgesdk.convert(model, second)
    assert first.read_bytes() == second.read_bytes()
    folded = [record.layer for record in report.rewrites if record.rule.startswith("space-to-depth")]
    assert folded == ["block.layers.1.left.0", "block.layers.1.right.0"]

    assert edgesdk.convert(model, plain, rewrite=False).rewrites == []
    assert awkward_nodes(bundled(read_bundle(plain)))


def found_blocks(report):
    rows = summary_rows(report.manifest)
    return {text.partition(":")[0] for label, text in rows if label == "Found"}


@pytest.mark.slow
def test_the_summary_counts_the_known_blocks(tmp_path):
    network = zoo.build("bcgs-yolov7-tiny", 2, width=0.5, depth=0.5).eval()
    counts = Counter(type(layer).__name__ for layer in network.modules())
    found = found_blocks(edgesdk.convert(network, tmp_path / "m.edge", imgsz=320))
    assert found == {f"{counts['SPDConv']} x SPD-Conv or Focus", f"{counts['GnConv']} x gnConv"}
