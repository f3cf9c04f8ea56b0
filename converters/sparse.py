"""Splitting a detector into a trunk, and branches that run only where a cell passes. See `edgesdk.sparse_head`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgesdk import _native
from edgesdk.bundle import Bundle
from edgesdk.converters.cost import node_flops
from edgesdk.converters.graphs import Reference, copy_of, producers, tensor_shapes, with_outputs
from edgesdk.converters.packing import add_graph
from edgesdk.errors import VerificationError
from edgesdk.manifest import TRUNK, Head, Level, SparseLevel
from edgesdk.runtimes import CPU_BACKENDS
from edgesdk.shortlist import OBJECTNESS
from edgesdk.sparse_head import BRANCH_OUTPUT

_PATCHES_PER_CALL = 16
# What one more call into a runtime costs, as arithmetic. A constant, so that the same model gives the same bundle.
_CALL_FLOPS = 15e6
_ACTIVATIONS = {"Sigmoid", "Mul", "Relu", "LeakyRelu", "HardSwish", "HardSigmoid", "Tanh", "Softplus"}


@dataclass(frozen=True)
class _Branch:
    level: Level
    features: str
    nodes: Sequence[onnx.NodeProto]
    """Convolutions and activations, in order."""


def add_sparse_head(bundle: Bundle, network: onnx.ModelProto) -> Bundle:
    """The bundle with a trunk and branches for CPUs. Levels with little to save stay whole."""
    head = bundle.manifest.head
    shapes = tensor_shapes(network)
    trunk, outputs, sparse_levels = copy_of(network), [output.name for output in network.graph.output], []
    for level in head.levels:
        branch = _find_branch(network, level)
        dense_flops = sum(node_flops(node, shapes) for node in branch.nodes)
        if dense_flops < 2 * _CALL_FLOPS or (level.anchors and head.num_classes < 8):
            continue
        _, channels, height, width = shapes[branch.features]
        window = 1 + sum(shapes[node.input[1]][2] - 1 for node in branch.nodes if node.op_type == "Conv")
        dense = _dense_graph(network, branch, (1, height, width, channels))
        patches = _patch_graph(network, branch, window, channels)
        patch_shapes = tensor_shapes(patches)
        call_flops = _CALL_FLOPS + sum(node_flops(node, patch_shapes) for node in patches.graph.node)
        most_cells = _PATCHES_PER_CALL * int(dense_flops // call_flops)
        gate = f"objectness{level.stride}" if level.anchors else level.scores
        sparse = SparseLevel(level.stride, f"features{level.stride}", gate, window, most_cells)

        bundle = add_graph(bundle, sparse.dense_graph, "fp32", dense, CPU_BACKENDS)
        if most_cells:
            _check_patches(dense, patches, sparse, (height, width, channels))
            bundle = add_graph(bundle, sparse.patch_graph, "fp32", patches, CPU_BACKENDS)
        trunk.graph.node.append(_node("Transpose", [branch.features], sparse.features, perm=[0, 2, 3, 1]))
        if level.anchors:
            _add_objectness(trunk, branch, head, gate)
        outputs = [*(name for name in outputs if name != level.boxes), *dict.fromkeys((gate, sparse.features))]
        sparse_levels.append(sparse)
    if not sparse_levels:
        return bundle
    trunk = with_outputs(trunk, list(dict.fromkeys(outputs)))
    return add_graph(bundle.with_manifest(sparse=tuple(sparse_levels)), TRUNK, "fp32", trunk, CPU_BACKENDS)


def _node(operator: str, inputs: Sequence[str], output: str, **attributes: object) -> onnx.NodeProto:
    return helper.make_node(operator, inputs, [output], output, None, None, None, **attributes)


def _find_branch(network: onnx.ModelProto, level: Level) -> _Branch:
    """The longest run of plain convolutions and activations that only this level's boxes need."""
    made_by = producers(network)
    weights = {tensor.name: tuple(tensor.dims) for tensor in network.graph.initializer}
    others = [output.name for output in network.graph.output if output.name != level.boxes]
    needed_elsewhere = producers(with_outputs(network, others))
    branch, frontier = _Branch(level, level.boxes, ()), {level.boxes}
    nodes: list[onnx.NodeProto] = []
    for node in reversed(network.graph.node):
        if not frontier.intersection(node.output):
            continue
        is_activation = node.op_type in _ACTIVATIONS and all(name in made_by for name in node.input)
        if node.output[0] in needed_elsewhere or not (is_activation or _keeps_grid(node, weights)):
            break
        nodes.insert(0, node)
        frontier = (frontier - set(node.output)) | (made_by.keys() & node.input)
        if node.op_type == "Conv":
            if len(frontier) > 1:
                break  # a skip connection, whose two sides would need different windows
            branch = _Branch(level, node.input[0], tuple(nodes))
            if level.anchors:
                break  # objectness comes from this same convolution, and needs all that is before it
    is_one_ungrouped = len(branch.nodes) == 1 and all(a.i == 1 for a in nodes[-1].attribute if a.name == "group")
    return branch if not level.anchors or is_one_ungrouped else _Branch(level, level.boxes, ())


def _keeps_grid(node: onnx.NodeProto, weights: dict[str, tuple[int, ...]]) -> bool:
    if node.op_type != "Conv" or not all(name in weights for name in node.input[1:]):
        return False
    options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    rows, columns = weights[node.input[1]][2:]
    return (
        rows == columns
        and rows % 2 == 1
        and options.get("pads", [0] * 4) == [rows // 2] * 4
        and {*options.get("strides", [1]), *options.get("dilations", [1])} == {1}
        and options.get("auto_pad", b"NOTSET") == b"NOTSET"
    )


def _graph_of(
    network: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], shape: Sequence[int], constants: dict[str, list[int]]
) -> onnx.ModelProto:
    """A model of these nodes, from `input` to the branch's output, with the network's weights."""
    model = copy_of(network)
    del model.graph.node[:], model.graph.input[:]
    model.graph.node.extend(nodes)
    model.graph.input.append(helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, shape))
    model.graph.initializer.extend(numpy_helper.from_array(np.array(v, np.int64), k) for k, v in constants.items())
    return with_outputs(model, [BRANCH_OUTPUT])


def _dense_graph(network: onnx.ModelProto, branch: _Branch, shape: Sequence[int]) -> onnx.ModelProto:
    first = _node("Transpose", ["input"], branch.features, perm=[0, 3, 1, 2])
    return _graph_of(network, [first, *branch.nodes, _node("Identity", [branch.level.boxes], BRANCH_OUTPUT)], shape, {})


def _patch_graph(network: onnx.ModelProto, branch: _Branch, window: int, channels: int) -> onnx.ModelProto:
    """The branch with no padding, so that each window shrinks to its centre cell."""
    positions, kernels = window * window, {tensor.name: tensor.dims for tensor in network.graph.initializer}
    constants = {
        "sizes": [positions * channels, positions],
        "patch_shape": [-1, window, window, channels],
        "mask_shape": [-1, 1, window, window],
        "plane": [2, 3],
    }
    nodes = [
        helper.make_node("Split", ["input", "sizes"], ["flat_patches", "flat_masks"], "split", axis=1),
        _node("Reshape", ["flat_patches", "patch_shape"], "patches"),
        _node("Transpose", ["patches"], branch.features, perm=[0, 3, 1, 2]),
        _node("Reshape", ["flat_masks", "mask_shape"], "on_map"),
    ]
    margin = 0
    for original in branch.nodes:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        if node.op_type == "Conv" and (reach := kernels[node.input[1]][2] // 2):
            node.attribute.remove(next(attribute for attribute in node.attribute if attribute.name == "pads"))
            if node.input[0] != branch.features:
                # The dense branch pads each layer's input with zeros, so what lies beyond the map must be zero here.
                start, end, mask, masked = (f"{node.output[0]}/{part}" for part in ("start", "end", "mask", "masked"))
                constants |= {start: [margin] * 2, end: [window - margin] * 2}
                nodes += [
                    _node("Slice", ["on_map", start, end, "plane"], mask),
                    _node("Mul", [node.input[0], mask], masked),
                ]
                node.input[0] = masked
            margin += reach
        nodes.append(node)
    nodes.append(_node("Flatten", [branch.level.boxes], BRANCH_OUTPUT))
    return _graph_of(network, nodes, (_PATCHES_PER_CALL, positions * (channels + 1)), constants)


def _add_objectness(trunk: onnx.ModelProto, branch: _Branch, head: Head, output: str) -> None:
    node = onnx.NodeProto()
    node.CopyFrom(branch.nodes[0])
    node.name = node.output[0] = output
    tensors = {tensor.name: tensor for tensor in trunk.graph.initializer}
    for position, name in list(enumerate(node.input))[1:]:
        rows = numpy_helper.to_array(tensors[name])[OBJECTNESS :: 5 + head.num_classes]
        node.input[position] = f"{output}/{position}"
        trunk.graph.initializer.append(numpy_helper.from_array(rows.copy(), node.input[position]))
    trunk.graph.node.append(node)


def _check_patches(
    dense: onnx.ModelProto, patches: onnx.ModelProto, sparse: SparseLevel, shape: tuple[int, int, int]
) -> None:
    """Frames seldom have a box in each corner and on each border, so those cells are compared here."""
    height, width, channels = shape
    features = np.random.default_rng(0).random((1, *shape), np.float32)
    rows, columns = (np.clip([0, 1, side // 2, side - 1], 0, side - 1) for side in (height, width))
    cells = (rows[:, None] * width + columns).astype(np.int32).reshape(-1)
    windows = np.empty((len(cells), sparse.window**2 * (channels + 1)), np.float32)
    _native.gather_patches(features[0], cells, sparse.window, windows)
    expected = Reference(dense)(features)[BRANCH_OUTPUT].reshape(-1, math.prod(shape[:2]))[:, cells].T
    error = np.abs(Reference(patches)(windows)[BRANCH_OUTPUT] - expected).max()
    if not error <= 1e-4 * max(np.abs(expected).max(), 1):
        raise VerificationError(f"The sparse head at stride {sparse.stride} is off by {error:.3g}. Use --no-rewrite.")
