"""A second form of a DETR's graph, with gathers in place of GridSample, which some TensorRT versions miscompute."""

from edgesdk.bundle.archive import Bundle
from edgesdk.bundle.manifest import Graph


def gathers_file(graph: Graph) -> str:
    """It has the graph's input and outputs, and must pass the graph's probe."""
    return graph.model_file.removesuffix(".onnx") + ".gathers.onnx"


def with_gathers(bundle: Bundle, graph: Graph) -> Bundle:
    """The bundle with that form in the graph's place."""
    return bundle.with_files({graph.model_file: bundle.files[gathers_file(graph)]})
