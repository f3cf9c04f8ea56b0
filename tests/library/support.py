"""The built library, and small models for it."""

import functools
import platform
import sys

import pytest
from msgspec.structs import replace

from edgesdk.bundle import read_bundle
from edgesdk.bundle.manifest import Tensor
from edgesdk.bundle.probe import record_probe
from edgesdk.heads.oriented import Oriented
from tests.bundle import test_format1
from tests.support import ROOT, need_native

DIST = ROOT / "dist" / "library"
OWN = f"{sys.platform}-{platform.machine()}"


def built(name=OWN):
    library = DIST / name / ("edgesdk.dll" if name.startswith("windows") else "libedgesdk.so")
    sources = (path for path in (ROOT / "edgesdk" / "csrc").rglob("*.[ch]") if path.name != "module.c")
    if not library.exists() or library.stat().st_mtime < max(path.stat().st_mtime for path in sources):
        pytest.skip("needs `make library`, after the last change to the C")
    return library


def exported(bundle, precision=None, arch=None, check_exposure=True):
    pytest.importorskip("onnx")
    from edgesdk.converters.exporters.native import native_model

    return native_model(bundle, precision, arch, check_exposure)


@functools.cache
def sparse_bundle(oriented=False):
    """Tiny, with INT8 and both kinds of branch. For oriented boxes, the best scores serve as the angles."""
    bundle = read_bundle(test_format1.BUNDLE).first_stage()
    if not oriented:
        return bundle
    onnx, head, runtime = pytest.importorskip("onnx"), bundle.manifest.head, need_native()
    levels = tuple(replace(level, extras=f"angles{level.stride}") for level in head.levels)
    head = Oriented(head.num_classes, levels, head.bins, "raw")
    shapes = head.outputs(bundle.manifest.geometry.size)
    for graph in (runtime.main_graph(bundle, precision) for precision in ("fp32", "int8")):
        model = onnx.load_from_string(bytes(bundle.files[graph.model_file]))
        for level in levels:
            model.graph.node.append(onnx.helper.make_node("ReduceMax", [level.scores], [level.extras], axes=[1]))
            model.graph.output.append(onnx.helper.make_tensor_value_info(level.extras, 1, shapes[level.extras]))
            graph = replace(graph, outputs=(*graph.outputs, Tensor(level.extras, shapes[level.extras])))
        with runtime.compile(graph, model.SerializeToString()).probed() as outputs:
            bundle = bundle.with_graph(graph, model.SerializeToString(), record_probe(graph, outputs))
    return bundle.with_manifest(head=head)
