"""Norms, layer scales, fusion weights and YOLOv7's implicit layers, folded into the convolution before or after them.

Conv(x, W, b) * s + t     ->  Conv(x, s W, s b + t)
Conv(x * s + t, W, b)     ->  Conv(x, W s, b + W t)
Conv(Concat(u a, v b), W) ->  Conv(Concat(a, b), W [u, v])
Conv(u a + v b, W)        ->  Conv(a + (v / u) b, W u), where u is the largest weight
"""

import functools
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import dims, maker, operands
from edgesdk.converters.rewrites.parts import Affine, Convolution, is_map, joins_channels, read_only_by
from edgesdk.converters.rewrites.rule import Declined, Replacements, rule


@rule("scale folded into the convolution after it", "Add", "Sub", "Mul", "Div", "BatchNormalization", "Concat")
def fold_before(new: Builder, node: ir.Node) -> Replacements | None:
    value = node.outputs[0]
    readers = {reader.outputs[0]: conv for reader in value.consumers() if (conv := Convolution.of(reader))}
    if not readers or len(readers) < len(value.uses()) or value.is_graph_output():
        return None
    affine = Affine.of(node) or _weighted_concat(new, node) or _weighted_sum(new, node)
    if affine is None:
        return None
    if affine.shift.any() and any(any(conv.sliding.pads) for conv in readers.values()):
        raise Declined("the convolution pads with zeros, which the shift does not reach")
    return {output: _absorbing(conv, affine).build(new) for output, conv in readers.items()}


def _absorbing(conv: Convolution, affine: Affine) -> Convolution:
    scale, shift = (
        np.repeat(vector.reshape(conv.group, -1), len(conv.weight) // conv.group, axis=0)[:, :, None, None]
        for vector in (affine.scale, affine.shift)
    )
    return conv.but(x=affine.x, weight=conv.weight * scale, bias=conv.bias + (conv.weight * shift).sum(axis=(1, 2, 3)))


def _peeled(value: ir.Value, reader: ir.Node) -> Affine:
    return (read_only_by(value, [reader]) and Affine.of(value.producer())) or Affine.identity(value)


def _weighted_concat(new: Builder, node: ir.Node) -> Affine | None:
    if not joins_channels(node):
        return None
    parts = [_peeled(value, node) for value in filter(None, node.inputs)]
    if tuple(part.x for part in parts) == tuple(node.inputs):
        return None
    scale, shift = np.hstack([(part.scale, part.shift) for part in parts])
    return Affine(new.Concat(*(part.x for part in parts), axis=1), scale, shift)


def _is_sum(node: ir.Node) -> bool:
    shapes = [dims(value) for value in operands(node)]
    return node.op_type == "Add" and is_map(node.outputs[0]) and shapes == [dims(node.outputs[0])] * 2


def _terms(node: ir.Node) -> Iterator[Affine]:
    for value in operands(node):
        inner = maker(value, "Add")
        yield from _terms(inner) if inner and _is_sum(inner) and read_only_by(value, [node]) else [_peeled(value, node)]


def _weighted_sum(new: Builder, node: ir.Node) -> Affine | None:
    terms = list(_terms(node)) if _is_sum(node) else []
    if not terms or any(term.shift.any() or np.ptp(term.scale) or term.scale[0] == 1 for term in terms):
        return None
    largest = max(terms, key=lambda term: abs(term.scale[0]))
    if not largest.scale[0]:
        return None
    scaled = (term.x if term is largest else new.Mul(term.x, term.scale[0] / largest.scale[0]) for term in terms)
    return Affine(functools.reduce(new.Add, scaled), largest.scale, largest.shift)


@rule("scale folded into the convolution before it", "Add", "Sub", "Mul", "Div", "BatchNormalization")
def fold_after(new: Builder, node: ir.Node) -> ir.Value | None:
    affine = Affine.of(node)
    if not affine or not (conv := Convolution.of(affine.x.producer())) or not read_only_by(affine.x, [node]):
        return None
    weight = conv.weight * affine.scale[:, None, None, None]
    return conv.but(weight=weight, bias=conv.bias * affine.scale + affine.shift).build(new)
