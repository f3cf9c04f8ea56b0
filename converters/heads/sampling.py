"""Adding to a bundle the form of a DETR that samples by gathers. See `edgesdk.bundle.gathers`."""

from edgesdk.bundle import Bundle
from edgesdk.bundle.gathers import gathers_file
from edgesdk.bundle.manifest import DETECTOR, Precision
from edgesdk.bundle.probe import check_probe, probe_input
from edgesdk.converters.graph.models import serialize
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.packing import read_graph
from edgesdk.converters.rewrites.grid_sample import as_gathers
from edgesdk.errors import SelfCheckError


def add_gather_form(bundle: Bundle, precision: Precision, notes: list[str]) -> Bundle:
    """A detector with no GridSample has no such form."""
    graph = bundle.graph(DETECTOR, precision, backend="")
    assert graph is not None
    model = as_gathers(read_graph(bundle, graph))
    if model is None:
        return bundle
    try:
        check_probe(graph, Reference(model)(probe_input(graph)), bundle.files[graph.probe_file], "ONNX Runtime")
    except SelfCheckError:
        notes.append(f"In {precision.upper()}, gathers differ from GridSample, so TensorRT cannot step down to them.")
        return bundle
    return bundle.with_files({gathers_file(graph): serialize(model)})
