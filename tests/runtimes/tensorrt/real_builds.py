"""Real engines, built by our builder with TensorRT for RTX on the CPU. They prove parsing, types and shapes only."""

import contextlib
import importlib
import re
from types import SimpleNamespace

import onnx

from edgesdk.bundle import read_bundle
from edgesdk.converters.graph.models import serialize
from edgesdk.converters.heads.tails import with_decoding
from edgesdk.converters.packing import read_graph
from edgesdk.heads.grid import GridHead
from edgesdk.heads.maps import MapHead
from edgesdk.inference.top_cells import with_top_cells
from edgesdk.runtimes.tensorrt import builder
from edgesdk.runtimes.tensorrt.library import shared_library

RTX = "tensorrt_rtx_bindings"
# The operators of opset 17 that an inference graph might hold, and for which the 8.6 parser has no importer.
_NOT_IN_8_6 = "BitShift|CastLike|Compress|DFT|DynamicQuantize|Hardmax|Integer|MaxUnpool|QLinear|Sequence|Unique"
RTX_3060 = SimpleNamespace(
    name="no GPU", capability="86", identity="none", memory_bytes=12 << 30, setting_up=contextlib.nullcontext
)


def build(model):
    return builder.build_engine(shared_library(importlib.import_module(RTX)), RTX_3060, model)


def assert_builds(path):
    """Each graph that TensorRT would be given: to run, and to export."""
    bundle = read_bundle(path)
    graphs = [each for each in bundle.manifest.graphs if each == bundle.graph(each.name, each.precision, "tensorrt")]
    classifier = bundle.manifest.classifier
    names = {"detector", *map(classifier.graph_name, classifier.batches)} if classifier else {"detector"}
    graphs = [each for each in graphs if each.name in names]
    assert all({"fp32", "fp16"} <= {each.precision for each in graphs if each.name == name} for name in names)
    for graph in graphs:
        has_cells = graph.name == "detector" and isinstance(bundle.manifest.head, GridHead)
        model = (with_top_cells(bundle, graph) if has_cells else bundle).files[graph.model_file]
        # TensorRT for RTX takes any opset, but 8.6 does not.
        parsed = onnx.load_from_string(model)
        assert [(each.domain, each.version) for each in parsed.opset_import] == [("", 17)]
        assert not [node.op_type for node in parsed.graph.node if re.search(_NOT_IN_8_6, node.op_type)]
        engine = build(model)
        assert (b"shortlist/cells" in engine) == has_cells
        if (graph.name, graph.precision) == ("detector", "fp16"):
            decoded = serialize(with_decoding(read_graph(bundle, graph), bundle.manifest))
            assert (b"map" if isinstance(bundle.manifest.head, MapHead) else b"boxes") in build(decoded)
