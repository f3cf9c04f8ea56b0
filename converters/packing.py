"""Putting a finished graph into a bundle, and taking one out."""

from typing import Any

import msgspec
import onnx_ir as ir

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, Graph, Precision, Tensor
from edgesdk.bundle.probe import probe_input, record_probe
from edgesdk.converters.graph.models import parse
from edgesdk.converters.graph.nodes import dims, name_of
from edgesdk.converters.graph.running import Reference


def add_graph(
    bundle: Bundle, name: str, precision: Precision, model: ir.Model, backends: tuple[str, ...] = ()
) -> Bundle:
    """A copy of the bundle with this graph, and the graph's outputs for the probe."""
    graph = describe_graph(name, precision, model, backends)
    graph = msgspec.structs.replace(graph, unordered=name == DETECTOR and not bundle.manifest.head.keeps_order)
    probe = record_probe(graph, Reference(model)(probe_input(graph)))
    return bundle.with_graph(graph, _anonymous(model), probe)


def describe_graph(name: str, precision: Precision, model: ir.Model, backends: tuple[str, ...] = ()) -> Graph:
    entry, *outputs = (Tensor(name_of(value), dims(value)) for value in (*model.graph.inputs, *model.graph.outputs))
    takes_pixels = model.graph.inputs[0].dtype == ir.DataType.UINT8
    return Graph(name, precision, entry, tuple(outputs), backends, "uint8" if takes_pixels else "float32")


def read_graph(bundle: Bundle, graph: Graph | None) -> ir.Model:
    assert graph is not None
    return parse(bundle.files[graph.model_file])


def _anonymous(model: ir.Model) -> bytes:
    """Exporters leave stack traces, data paths and dates in descriptions and metadata."""
    proto = ir.to_proto(model)
    graph = proto.graph
    del graph.value_info[:]
    parts: list[Any] = [proto, graph, *graph.node, *graph.initializer, *graph.input, *graph.output]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    proto.producer_name, proto.producer_version, graph.name = "edgesdk", "", "graph"
    content: bytes = proto.SerializeToString(deterministic=True)
    return content
