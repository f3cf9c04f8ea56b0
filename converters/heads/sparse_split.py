"""Splitting a detector into a trunk, and branches that run only where a cell passes.

See `edgesdk.inference.sparse_head`.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np
import onnx_ir as ir

from edgesdk import _imaging
from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import TRUNK, SparseLevel, SparsePart
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.cost import node_flops
from edgesdk.converters.graph.models import set_outputs, values_of
from edgesdk.converters.graph.nodes import attribute, constant, dims, name_of, operands, source
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.heads import KINDS
from edgesdk.converters.packing import add_graph
from edgesdk.converters.rewrites.parts import Convolution, Window
from edgesdk.errors import VerificationError
from edgesdk.heads.grid import GridHead, Level
from edgesdk.heads.segmenting import PROTOTYPES
from edgesdk.inference.sparse_head import BRANCH_OUTPUT, output_of
from edgesdk.runtimes import CPU_BACKENDS

_PATCHES_PER_CALL = 16
# In cells. Most defects fit into one block, and its border adds little work.
_PROTOTYPE_BLOCK = 9
# What one more call into a runtime costs, as arithmetic. A constant, so that the same model gives the same bundle.
_CALL_FLOPS = 15e6
_ACTIVATIONS = {"Sigmoid", "Mul", "Relu", "LeakyRelu", "HardSwish", "HardSigmoid", "Tanh", "Softplus"}


def add_sparse_head(bundle: Bundle, network: ir.Model) -> Bundle:
    """The bundle with a trunk and branches for CPUs. Parts with little to save stay in the trunk."""
    head, trunk, new = bundle.manifest.head, network.clone(), Builder("sparse/")
    if not isinstance(head, GridHead):
        return bundle
    kind, values = KINDS[type(head)], values_of(trunk)
    outputs, sparse_levels = [name_of(output) for output in trunk.graph.outputs], []
    features: dict[ir.Value, str] = {}
    gates: dict[Level, str] = {}
    for level, part, branch in list(_branches(head, values)):
        if part == "" and _is_worth_a_call(branch):
            gates[level] = kind.gate(new, head, level, branch, values[level.scores])
        elif part == "extras" and level not in gates:
            continue  # the boxes of such a level are read at every cell
        if not _is_worth_a_call(branch):
            continue
        start = source(branch[0])
        if start not in features:
            features[start] = name_of(new.Transpose(start, perm=[0, 2, 3, 1], name=f"features{level.stride}{part}"))
        gate = "" if part == "prototypes" else gates[level]
        bundle, sparse = _add_branch(bundle, branch, SparseLevel(level.stride, features[start], gate, 1, 0, part))
        outputs = [*(name for name in outputs if name != output_of(sparse, head)), sparse.gate, sparse.features]
        sparse_levels.append(sparse)
    if not sparse_levels:
        return bundle
    trunk.graph.extend(new.nodes)
    values = values_of(trunk)
    set_outputs(trunk, {name: values[name] for name in outputs if name})
    return add_graph(bundle.with_manifest(sparse=tuple(sparse_levels)), TRUNK, "fp32", trunk, CPU_BACKENDS)


def _branches(head: GridHead, values: Mapping[str, ir.Value]) -> Iterator[tuple[Level, SparsePart, Sequence[ir.Node]]]:
    for level in head.levels:
        if chain := _last_layers(values[level.deferred]):
            yield level, "", KINDS[type(head)].sparse_part(head, chain)
        if level.extras:
            yield level, "extras", _last_layers(values[level.extras])
    if PROTOTYPES in head.shared_outputs:
        yield head.levels[0], "prototypes", _last_layers(values[PROTOTYPES], may_enlarge=True)


def _is_worth_a_call(branch: Sequence[ir.Node]) -> bool:
    return sum(map(node_flops, branch)) >= 2 * _CALL_FLOPS


def _add_branch(bundle: Bundle, branch: Sequence[ir.Node], sparse: SparseLevel) -> tuple[Bundle, SparseLevel]:
    """Adds its graphs, and works out its windows."""
    _, channels, height, width = dims(source(branch[0]))
    block, batch = (_PROTOTYPE_BLOCK, 1) if sparse.part == "prototypes" else (1, _PATCHES_PER_CALL)
    window = block + 2 * _reach_of(branch)
    dense, patches = _dense_graph(branch), _patch_graph(branch, window, batch)
    calls = sum(map(node_flops, branch)) // (_CALL_FLOPS + sum(map(node_flops, patches.graph)))
    most_cells = batch * int(calls) * (block <= min(height, width))
    sparse = msgspec.structs.replace(sparse, window=window, most_cells=most_cells, block=block)
    bundle = add_graph(bundle, sparse.dense_graph, "fp32", dense, CPU_BACKENDS)
    if most_cells:
        _check_patches(dense, patches, sparse, (height, width, channels))
        bundle = add_graph(bundle, sparse.patch_graph, "fp32", patches, CPU_BACKENDS)
    return bundle, sparse


def _last_layers(output: ir.Value, may_enlarge: bool = False) -> list[ir.Node]:
    """The longest run of plain convolutions and activations that only this output needs. A convolution comes first."""
    assert output.graph is not None
    chain: list[ir.Node] = []
    nodes: list[ir.Node] = []
    frontier = {output}
    for node in reversed(output.graph):
        if (value := node.outputs[0]) not in frontier:
            continue
        is_needed_elsewhere = (value.is_graph_output() and value is not output) or not {*value.consumers()} <= {*nodes}
        is_activation = node.op_type in _ACTIVATIONS and all(each and each.producer() for each in node.inputs)
        if is_needed_elsewhere or not (is_activation or _keeps_grid(node) or (may_enlarge and _doubles(node))):
            break
        nodes.insert(0, node)
        frontier = (frontier - {value}) | set(operands(node))
        if node.op_type == "Conv":
            if len(frontier) > 1:
                break  # a skip connection, whose two sides would need different windows
            chain = list(nodes)
    return chain


def _keeps_grid(node: ir.Node) -> bool:
    conv = Convolution.of(node)
    side = 2 * _reach(node) + 1
    return conv is not None and conv.weight.shape[2:] == (side, side) and conv.window == Window(pads=(side // 2,) * 4)


def _reach(node: ir.Node) -> int:
    return dims(node.inputs[1])[2] // 2 if node.op_type == "Conv" else 0


def _doubles(node: ir.Node) -> bool:
    """Whether it makes 2x2 pixels of each pixel, and reads no other."""
    if node.op_type not in ("ConvTranspose", "Resize") or operands(node) != [node.inputs[0]]:
        return False
    if dims(node.outputs[0])[2:] != tuple(2 * side for side in dims(source(node))[2:]):
        return False
    if node.op_type == "Resize":
        return bool(
            attribute(node, "mode", "nearest") == "nearest"
            and attribute(node, "nearest_mode") == "floor"
            and attribute(node, "coordinate_transformation_mode") == "asymmetric"
        )
    return dims(node.inputs[1])[2:] == attribute(node, "strides") == (2, 2) and not any(attribute(node, "pads", ()))


def _reach_of(nodes: Sequence[ir.Node]) -> int:
    """How far beyond a region their result for it looks, in pixels of their input."""
    reach = 0
    for node in reversed(nodes):
        reach = math.ceil(reach / 2) if _doubles(node) else reach + _reach(node)
    return reach


def _dense_graph(branch: Sequence[ir.Node]) -> ir.Model:
    new, (batch, channels, height, width) = Builder("branch/"), dims(source(branch[0]))
    entry = ir.val("input", ir.DataType.FLOAT, (batch, height, width, channels))
    copies: dict[ir.Value | None, ir.Value] = {source(branch[0]): new.Transpose(entry, perm=[0, 3, 1, 2])}
    for node in branch:
        copies[node.outputs[0]] = new.like(node, *(copies.get(value) or constant(value) for value in node.inputs))
    return new.model([entry], {BRANCH_OUTPUT: copies[branch[-1].outputs[0]]})


def _patch_graph(branch: Sequence[ir.Node], window: int, batch: int) -> ir.Model:
    """The branch with no padding, so that each window shrinks to the cells in its centre."""
    new, positions, channels = Builder("patches/"), window * window, dims(source(branch[0]))[1]
    entry = ir.val("input", ir.DataType.FLOAT, (batch, positions * (channels + 1)))
    patches, masks = new.several("Split", 2, entry, [positions * channels, positions], axis=1)
    features = new.Transpose(new.Reshape(patches, [-1, window, window, channels]), perm=[0, 3, 1, 2])
    on_map, margin = new.Reshape(masks, [-1, 1, window, window]), 0
    copies: dict[ir.Value | None, ir.Value] = {source(branch[0]): features}

    def inner(maps: ir.Value, border: int) -> ir.Value:
        return new.Slice(maps, [border] * 2, [-border] * 2, [2, 3]) if border else maps

    def doubled(maps: ir.Value) -> ir.Value:
        return new.Resize(
            maps, None, np.array([1.0, 1, 2, 2]), coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )

    for place, node in enumerate(branch):
        x, *others = (copies.get(value) or constant(value) for value in node.inputs)
        if _reach(node) and x is not features:
            # The dense branch pads each layer's input with zeros, so what lies beyond the map must be zero here.
            x = new.Mul(x, inner(on_map, margin))
        if node.op_type == "Resize":
            assert isinstance(x, ir.Value)
            result = doubled(x)
        else:
            result = new.like(node, x, *others, **{"pads": [0] * 4} if _reach(node) else {})
        margin += _reach(node)
        if _doubles(node):
            spare = _reach_of(branch[place + 1 :]) % 2
            result, on_map, margin = inner(result, spare), doubled(on_map), 2 * margin + spare
        copies[node.outputs[0]] = result
    return new.model([entry], {BRANCH_OUTPUT: new.Flatten(copies[branch[-1].outputs[0]])})


def _check_patches(dense: ir.Model, patches: ir.Model, sparse: SparseLevel, shape: tuple[int, int, int]) -> None:
    """Frames seldom have a box in each corner and on each border, so those places are compared here."""
    (height, width, _), block, run = shape, sparse.block, Reference(patches)
    features = np.random.default_rng(0).random((1, *shape), np.float32)
    whole = Reference(dense)(features)[BRANCH_OUTPUT][0]
    scale, windows = whole.shape[1] // height, np.zeros(dims(patches.graph.inputs[0]), np.float32)
    for top, left in itertools.product(*(np.clip([0, 1, side // 2, side], 0, side - block) for side in shape[:2])):
        centre = np.array([(top + block // 2) * width + left + block // 2], np.int32)
        _imaging.gather_patches(features[0], centre, sparse.window, windows)
        expected = whole[:, top * scale : (top + block) * scale, left * scale : (left + block) * scale].reshape(-1)
        error = np.abs(run(windows)[BRANCH_OUTPUT][0] - expected).max()
        if not error <= 1e-4 * max(np.abs(whole).max(), 1):
            raise VerificationError(
                f"The sparse head at stride {sparse.stride} is off by {error:.3g}. Use --no-rewrite."
            )
