"""Splitting a detector into a trunk, and branches that run only where a cell passes.

See `edgesdk.inference.sparse_head`.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgesdk import _imaging
from edgesdk.bundle import Bundle
from edgesdk.bundle.manifest import TRUNK, SparseLevel
from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.cost import node_flops
from edgesdk.converters.graph.models import set_outputs, values_of
from edgesdk.converters.graph.nodes import constant, dims, name_of, operands, source
from edgesdk.converters.graph.running import Reference
from edgesdk.converters.heads import KINDS
from edgesdk.converters.packing import add_graph
from edgesdk.converters.rewrites.parts import Convolution, Window
from edgesdk.errors import VerificationError
from edgesdk.heads.grid import GridHead
from edgesdk.inference.sparse_head import BRANCH_OUTPUT
from edgesdk.runtimes import CPU_BACKENDS

_PATCHES_PER_CALL = 16
# What one more call into a runtime costs, as arithmetic. A constant, so that the same model gives the same bundle.
_CALL_FLOPS = 15e6
_ACTIVATIONS = {"Sigmoid", "Mul", "Relu", "LeakyRelu", "HardSwish", "HardSigmoid", "Tanh", "Softplus"}


def add_sparse_head(bundle: Bundle, network: ir.Model) -> Bundle:
    """The bundle with a trunk and branches for CPUs. Levels with little to save stay whole."""
    head, trunk, new = bundle.manifest.head, network.clone(), Builder("sparse/")
    if not isinstance(head, GridHead):
        return bundle
    kind, values = KINDS[type(head)], values_of(trunk)
    outputs, sparse_levels = [name_of(output) for output in trunk.graph.outputs], []
    chains = [_last_layers(values[level.deferred]) for level in head.levels]
    for level, chain in zip(head.levels, chains, strict=True):
        branch = kind.sparse_part(head, chain) if chain else ()
        if (dense_flops := sum(map(node_flops, branch))) < 2 * _CALL_FLOPS:
            continue
        _, channels, height, width = dims(source(branch[0]))
        window = 1 + 2 * sum(map(_reach, branch))
        dense, patches = _dense_graph(branch), _patch_graph(branch, window)
        most_cells = _PATCHES_PER_CALL * int(dense_flops // (_CALL_FLOPS + sum(map(node_flops, patches.graph))))
        features = new.Transpose(source(branch[0]), perm=[0, 2, 3, 1], name=f"features{level.stride}")
        sparse = SparseLevel(
            level.stride,
            name_of(features),
            kind.gate(new, head, level, branch, values[level.scores]),
            window,
            most_cells,
        )

        bundle = add_graph(bundle, sparse.dense_graph, "fp32", dense, CPU_BACKENDS)
        if most_cells:
            _check_patches(dense, patches, sparse, (height, width, channels))
            bundle = add_graph(bundle, sparse.patch_graph, "fp32", patches, CPU_BACKENDS)
        outputs = [*(name for name in outputs if name != level.deferred), sparse.gate, sparse.features]
        sparse_levels.append(sparse)
    if not sparse_levels:
        return bundle
    trunk.graph.extend(new.nodes)
    values = values_of(trunk)
    set_outputs(trunk, {name: values[name] for name in outputs})
    return add_graph(bundle.with_manifest(sparse=tuple(sparse_levels)), TRUNK, "fp32", trunk, CPU_BACKENDS)


def _last_layers(output: ir.Value) -> list[ir.Node]:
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
        if is_needed_elsewhere or not (is_activation or _keeps_grid(node)):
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


def _dense_graph(branch: Sequence[ir.Node]) -> ir.Model:
    new, (batch, channels, height, width) = Builder("branch/"), dims(source(branch[0]))
    entry = ir.val("input", ir.DataType.FLOAT, (batch, height, width, channels))
    copies: dict[ir.Value | None, ir.Value] = {source(branch[0]): new.Transpose(entry, perm=[0, 3, 1, 2])}
    for node in branch:
        copies[node.outputs[0]] = new.like(node, *(copies.get(value) or constant(value) for value in node.inputs))
    return new.model([entry], {BRANCH_OUTPUT: copies[branch[-1].outputs[0]]})


def _patch_graph(branch: Sequence[ir.Node], window: int) -> ir.Model:
    """The branch with no padding, so that each window shrinks to its centre cell."""
    new, positions, channels = Builder("patches/"), window * window, dims(source(branch[0]))[1]
    entry = ir.val("input", ir.DataType.FLOAT, (_PATCHES_PER_CALL, positions * (channels + 1)))
    patches, masks = new.several("Split", 2, entry, [positions * channels, positions], axis=1)
    features = new.Transpose(new.Reshape(patches, [-1, window, window, channels]), perm=[0, 3, 1, 2])
    on_map, margin = new.Reshape(masks, [-1, 1, window, window]), 0
    copies: dict[ir.Value | None, ir.Value] = {source(branch[0]): features}
    for node in branch:
        x, *others = (copies.get(value) or constant(value) for value in node.inputs)
        if _reach(node) and x is not features:
            # The dense branch pads each layer's input with zeros, so what lies beyond the map must be zero here.
            x = new.Mul(x, new.Slice(on_map, [margin] * 2, [window - margin] * 2, [2, 3]))
        copies[node.outputs[0]] = new.like(node, x, *others, **{"pads": [0] * 4} if _reach(node) else {})
        margin += _reach(node)
    return new.model([entry], {BRANCH_OUTPUT: new.Flatten(copies[branch[-1].outputs[0]])})


def _check_patches(dense: ir.Model, patches: ir.Model, sparse: SparseLevel, shape: tuple[int, int, int]) -> None:
    """Frames seldom have a box in each corner and on each border, so those cells are compared here."""
    height, width, channels = shape
    features = np.random.default_rng(0).random((1, *shape), np.float32)
    rows, columns = (np.clip([0, 1, side // 2, side - 1], 0, side - 1) for side in (height, width))
    cells = (rows[:, None] * width + columns).astype(np.int32).reshape(-1)
    windows = np.empty((len(cells), sparse.window**2 * (channels + 1)), np.float32)
    _imaging.gather_patches(features[0], cells, sparse.window, windows)
    expected = Reference(dense)(features)[BRANCH_OUTPUT].reshape(-1, math.prod(shape[:2]))[:, cells].T
    error = np.abs(Reference(patches)(windows)[BRANCH_OUTPUT] - expected).max()
    if not error <= 1e-4 * max(np.abs(expected).max(), 1):
        raise VerificationError(f"The sparse head at stride {sparse.stride} is off by {error:.3g}. Use --no-rewrite.")
