"""When a graph fails verification: the step of conversion that went wrong, and the first layer where it shows."""

import bisect
import contextlib
import logging

import onnx_ir as ir

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import PixelFormat
from edgesdk.converters.graph.divergence import EXACT, first_divergence
from edgesdk.converters.graph.models import serialize, with_outputs
from edgesdk.converters.graph.nodes import layer, name_of
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.importers.source import SourceModel, static_graph
from edgesdk.converters.inputs.pixels import source_tensor, take_pixels
from edgesdk.converters.packing import describe_graph, read_graph
from edgesdk.errors import EdgeSDKError
from edgesdk.runtimes import open_runtime
from edgesdk.system.arrays import Array, relative_error

logger = logging.getLogger(__name__)


def explain(bundle: Bundle, name: str, source: SourceModel, backend: str, pixels: Array, form: PixelFormat) -> str:
    """A sentence to add to the error."""
    logger.info("Looking for the first layer that diverges.")
    shipped = read_graph(bundle, bundle.graph(name, "fp32", backend=""))
    try:
        if culprit := source.first_misexported(source_tensor(pixels, source.facts.channels, form)):
            return (
                f"The first that diverges is {culprit}, which does not export as it runs: it may branch on its input's "
                "values, or draw random numbers. Change it, or give an exportable form of it with --replace."
            )
        plain = take_pixels(static_graph(source, pixels.shape[3], pixels.shape[2]), form)
        if culprit := first_divergence(plain, shipped, pixels, EXACT):
            return f"The first that diverges is layer {culprit}, after its rewrite. Convert with --no-rewrite."
        if culprit := _first_miscomputed(shipped, backend, pixels):
            return f"The first that diverges is layer {culprit}, which {backend} does not compute as ONNX defines it."
    except EdgeSDKError as error:
        return f"The search for the first layer that diverges failed: {error}"
    return "No one layer diverges: the model magnifies rounding errors, or decodes its boxes in a way of its own."


def _first_miscomputed(model: ir.Model, backend: str, pixels: Array) -> str | None:
    """Bisects on ever longer beginnings of the graph, since a back end shows only a graph's outputs."""
    runtime = open_runtime(backend)
    order = {node: position for position, node in enumerate(model.graph)}

    def diverges(end: int) -> bool:
        live = [
            name_of(value)
            for node in list(model.graph)[: end + 1]
            for value in node.outputs
            if value.dtype == ir.DataType.FLOAT
            if value.is_graph_output() or any(order[reader] > end for reader in value.consumers())
        ]
        beginning = with_outputs(model, live)
        compiled = runtime.compile(describe_graph("beginning", "fp32", beginning), serialize(beginning))
        with contextlib.closing(compiled), compiled.slot() as slot:
            slot.input[...] = pixels
            actual, expected = slot.run(), Reference(beginning)(pixels)
            return any(relative_error(wanted, actual[name]) > EXACT for name, wanted in expected.items())

    first = bisect.bisect_left(range(len(order)), True, key=diverges)
    return layer(model.graph[first]) if first < len(order) else None
