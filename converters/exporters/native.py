"""`export --to native`: a bundle compiled ahead for the C library. `csrc/library/model.h` has the same structures."""

import contextlib
import math
import platform
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import DETECTOR, TRUNK, Graph, Manifest, Precision
from edgesdk.bundle.probe import TOLERANCE, probe_input, record_probe
from edgesdk.converters.exporters.native_file import native_file
from edgesdk.errors import BackendError, OptionError, UnsupportedGraphError
from edgesdk.heads.grid import GridHead
from edgesdk.heads.layout import Layout
from edgesdk.heads.rows import Rows
from edgesdk.images.exposure import packed_limits
from edgesdk.inference.counting import packed_zones
from edgesdk.inference.nms import NMS_KINDS
from edgesdk.inference.scale import packed_framing
from edgesdk.inference.sparse_head import branch_layout, layout_with
from edgesdk.runtimes import Runtime, open_runtime
from edgesdk.runtimes.native.lowering import compile_program
from edgesdk.runtimes.native.program import ARCHITECTURES, FLOAT_BYTES, InstructionSet
from edgesdk.system.arrays import Array

_SETTINGS = struct.Struct("<2d8id")
_PROBE = struct.Struct("<If")
_SAMPLE = np.dtype([("tensor", "<u4"), ("place", "<u4"), ("value", "<f4")])


class _NamedGraph(NamedTuple):
    """With the names that the head's layout has for its tensors."""

    graph: Graph
    input: str
    outputs: tuple[str, ...]


class _Probe(NamedTuple):
    graph: int
    input: Array
    recorded: bytes
    tolerance: float


def native_model(bundle: Bundle, precision: Precision | None, arch: str | None, check_exposure: bool) -> bytes:
    manifest = bundle.manifest
    _check_possible(manifest)
    arch = arch or ("aarch64" if platform.machine().lower() in ("aarch64", "arm64") else "x86_64")
    if arch not in ARCHITECTURES:
        raise OptionError(f"There is no library for {arch!r}. Choose {' or '.join(ARCHITECTURES)}.")
    if precision == "fp16":
        raise OptionError("The C library computes in fp32 or in int8, and not in fp16.")
    runtime = _checking_runtime()
    precision = precision or ("int8" if runtime.default_precision(bundle, DETECTOR) == "int8" else "fp32")
    graphs, layout = _graphs_of(bundle, precision, runtime)
    names = [name for each in graphs for name in (each.input, *each.outputs)]
    names = list(dict.fromkeys([*layout.tensors, *names]))
    try:
        programs = {isa.name: _programs(bundle, graphs, names, isa) for isa in ARCHITECTURES[arch]}
    except UnsupportedGraphError as error:
        raise UnsupportedGraphError(f"The C library cannot run this model: {error}. Use `edgesdk serve`.") from None
    probes = list(_probes(bundle, graphs, runtime))
    tables = [*_tables(bundle, precision, check_exposure), layout.levels]
    listed = b"".join(_PROBE.pack(probe.graph, probe.tolerance) for probe in probes)
    data = [part for each in probes for part in (each.input.tobytes(), _samples(each, graphs[each.graph], names))]
    return native_file(arch, {isa: [*tables, *own[:2], listed, *own[2:], *data] for isa, own in programs.items()})


def _check_possible(manifest: Manifest) -> None:
    head = manifest.head
    is_known = isinstance(head, GridHead | Rows)
    obstacles = {
        "tiles": manifest.settings.tile,
        "a second stage": manifest.classifier,
        "masks": is_known and head.finds == "masks",
        f"a head of the kind {head.__struct_config__.tag!r}": not is_known,
    }
    if held := [name for name, is_there in obstacles.items() if is_there]:
        raise OptionError(f"The C library cannot hold what this bundle has: {', '.join(held)}. Use `edgesdk serve`.")


def _checking_runtime() -> Runtime:
    """OpenVINO runs the same graphs, on a workstation that has no native back end."""
    try:
        return open_runtime("native")
    except BackendError:
        return open_runtime("openvino")


def _graphs_of(bundle: Bundle, precision: Precision, runtime: Runtime) -> tuple[list[_NamedGraph], Layout]:
    """Those that `predict` runs on a CPU. The first takes the frame."""
    manifest, head = bundle.manifest, bundle.manifest.head
    if (main := runtime.main_graph(bundle, precision)) is None:
        raise OptionError(f"This bundle has no {precision} graph for CPUs. Convert with --precision {precision}.")
    graphs = [_NamedGraph(main, "the frame", tuple(output.name for output in main.outputs))]
    if isinstance(head, Rows):
        return graphs, head.layout()
    assert isinstance(head, GridHead)
    branches = manifest.sparse if main.name == TRUNK else ()
    for sparse in branches:
        own = branch_layout(sparse, head)
        parts = (sparse.dense_graph, own.dense_input, own.output), (sparse.patch_graph, own.patches, own.values)
        for name, source, output in parts[: 2 if sparse.most_cells else 1]:
            graph = runtime.graph_in(bundle, name, "fp32")
            assert graph is not None
            graphs.append(_NamedGraph(graph, source, (output,)))
    return graphs, layout_with(branches, manifest)


def _tables(bundle: Bundle, precision: Precision, check_exposure: bool) -> list[bytes]:
    manifest = bundle.manifest
    settings, rules, geometry, classes = manifest.settings, manifest.rules, manifest.geometry, len(manifest.names)
    possible = sum(manifest.head.cell_counts(geometry.size)) * (classes if rules.multi_label else 1)
    decoding = rules.multi_label, rules.objectness_only, rules.box_mapping == "nominal"
    nms = NMS_KINDS.index(rules.nms), rules.agnostic, min(rules.max_det, possible), rules.iou
    numbers = _SETTINGS.pack(*settings.pixel_size or (0, 0), geometry.pad_value, geometry.antialias, *decoding, *nms)
    return [
        packed_framing(manifest, settings.roi) + numbers,
        b"".join(text.replace("\0", " ").encode() + b"\0" for text in (bundle.id, precision, *manifest.names)),
        manifest.thresholds.tobytes(),
        np.full(classes, settings.min_size, np.float64).tobytes(),
        *packed_zones(settings),
        packed_limits(manifest.exposure) if check_exposure else b"",
    ]


def _programs(bundle: Bundle, graphs: Sequence[_NamedGraph], names: list[str], isa: InstructionSet) -> list[bytes]:
    """The table of the tensors, that of the graphs, and then the steps and the constants of each graph."""
    tensors, arenas, parts = {}, [], list[bytes]()
    for number, (graph, source, outputs) in enumerate(graphs):
        program = compile_program(graph, bundle.files[graph.model_file], isa)
        size = math.prod(graph.input.shape) * np.dtype(graph.input_type).itemsize
        tensors[source] = number, program.input_offset, math.ceil(size / FLOAT_BYTES), 0
        for name, output in zip(outputs, graph.outputs, strict=True):
            columns = output.shape[-1] if graph.unordered else 0
            tensors[name] = number, program.output_offsets[output.name], math.prod(output.shape), columns
        arenas.append((program.arena_size, names.index(source)))
        parts += program.steps, program.constants.tobytes()
    return [np.array([tensors[name] for name in names], "<u4").tobytes(), np.array(arenas, "<u4").tobytes(), *parts]


def _probes(bundle: Bundle, graphs: Sequence[_NamedGraph], runtime: Runtime) -> Iterator[_Probe]:
    """The bundle's own; and a grey one, since the first layer has another path for grey frames."""
    for number, (graph, _, _) in enumerate(graphs):
        given, tolerance = probe_input(graph), TOLERANCE[graph.precision]
        yield _Probe(number, given, bundle.files[graph.probe_file], graph.tolerance or tolerance)
        with contextlib.closing(runtime.load(bundle, graph.name, graph.precision)) as checked, checked.slot() as slot:
            if number == 0:
                slot.input[...] = given[:, :1]
                yield _Probe(
                    0, slot.input.copy(), record_probe(graph, slot.run()), max(graph.tolerance or 0, tolerance)
                )


def _samples(probe: _Probe, named: _NamedGraph, names: list[str]) -> bytes:
    rows = []
    for name, output in zip(named.outputs, named.graph.outputs, strict=True):
        # Each value of this output is its own place, so its record tells which places are sampled.
        numbered = {output.name: np.arange(math.prod(output.shape), dtype="<u4").view("<f4")}
        places = np.frombuffer(record_probe(replace(named.graph, outputs=(output,), unordered=False), numbered), "<u4")
        rows.append(own := np.zeros(len(places), _SAMPLE))
        own["tensor"], own["place"] = names.index(name), places
    samples = np.concatenate(rows)
    samples["value"] = np.frombuffer(probe.recorded, "<f4")
    return samples.tobytes()
