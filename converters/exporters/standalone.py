"""A bundle's graph, completed so that it needs no edgesdk."""

import contextlib
import json
from typing import Any, NamedTuple

import msgspec
import onnx_ir as ir

from edgesdk._version import __version__
from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, Graph, Precision, Tensor
from edgesdk.bundle.probe import check_probe, record_probe
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import serialize, set_outputs
from edgesdk.converters.heads.tails import with_decoding
from edgesdk.converters.packing import read_graph
from edgesdk.errors import BackendError, reported_as
from edgesdk.evaluation.agreement import decode_cells
from edgesdk.heads.maps import MapHead
from edgesdk.inference.scale import seen_like
from edgesdk.inference.second_stage import LOGITS, softmax
from edgesdk.inference.top_cells import load_graph
from edgesdk.inference.views import Views, size_of
from edgesdk.runtimes import Executable, Runtime


class Standalone(NamedTuple):
    graph: Graph
    model: bytes
    metadata: dict[str, Any]
    probe: bytes
    """What edgesdk's own post-processing makes of the bundle's outputs for the probe."""

    @property
    def text_metadata(self) -> dict[str, str]:
        return {key: value if isinstance(value, str) else json.dumps(value) for key, value in self.metadata.items()}


def standalone(bundle: Bundle, name: str, precision: Precision, runtime: Runtime, bundle_id: str) -> Standalone:
    manifest = bundle.manifest
    with contextlib.closing(load_graph(runtime, bundle, name, precision)) as original, original.probed() as probed:
        raw = {output: values.copy() for output, values in probed.items()}
    model = read_graph(bundle, original.graph)
    metadata: dict[str, Any] = {"edgesdk": __version__, "precision": precision, "input": "uint8 RGB, NCHW"}
    if name == DETECTOR:
        model, cells = with_decoding(model, manifest), decode_cells(raw, manifest.head, manifest.rules)
        expected = {"boxes": cells.boxes[None], "scores": cells.scores[None]}
        if isinstance(manifest.head, MapHead):
            expected = raw
        elif cells.prototypes is not None:
            expected |= {"coefficients": cells.extras[None], "prototypes": cells.prototypes[None]}
        elif cells.extras.size:
            expected["angles"] = cells.extras[None]
        metadata.update(names=manifest.names, finds=manifest.head.finds, two_stage=manifest.classifier is not None)
        stated = msgspec.to_builtins(manifest.as_documented())
        metadata |= stated["geometry"] | stated["station"] | stated["rules"] | {"bundle_id": bundle_id}
        metadata["thresholds"] = [round(conf, 6) for conf in bundle.first_stage().manifest.thresholds.tolist()]
        if (roi := manifest.settings.roi) and not manifest.settings.tile:
            like = seen_like(Views(manifest).usual_size, size_of(roi), manifest.data_sizes)
            metadata["roi_scale"] = manifest.geometry.scales_for(like)
        del metadata["objectness_only"]  # the scores have it in them
    else:
        model, expected = _with_softmax(model), {"probabilities": softmax(raw[LOGITS])}
        crop = msgspec.to_builtins(manifest.classifier)
        metadata["thresholds"] = [round(conf, 6) for conf in manifest.thresholds.tolist()]
        metadata |= {"names": crop["names"]} | {f"crop_{key}": crop[key] for key in ("size", "margin", "resize")}

    outputs = tuple(Tensor(output, values.shape) for output, values in expected.items())
    graph = msgspec.structs.replace(original.graph, outputs=outputs)
    result = Standalone(graph, b"", metadata, record_probe(graph, expected))
    model.metadata_props.update(result.text_metadata)
    return result._replace(model=serialize(model))


def compile_checked(network: Standalone, runtime: Runtime) -> Executable:
    with reported_as(BackendError, f"{runtime.name} cannot compile the exported model"):
        compiled = runtime.compile(network.graph, network.model)
    with compiled.probed() as outputs:
        check_probe(network.graph, outputs, network.probe, f"the model exported for {runtime.name}")
    return compiled


def _with_softmax(classifier: ir.Model) -> ir.Model:
    new = Builder("decoding/")
    probabilities = new.Softmax(classifier.graph.outputs[0], axis=1)
    classifier.graph.extend(new.nodes)
    return set_outputs(classifier, {"probabilities": probabilities})
