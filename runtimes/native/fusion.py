"""Saving passes over a map: folding operators into the one before them, and joining what was cut without a copy."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesdk.runtimes.native.operators import Operator, Value
from edgesdk.runtimes.native.steps import ACTIVATIONS, OPERATIONS

CONVOLUTIONS = ("Convolution", "GroupConvolution")


def fuse(operators: Sequence[Operator]) -> list[Operator]:
    operators = _with_swish(operators)
    readers = _readers(operators)
    # A fused operator runs where its last part stood: by then its addend is ready.
    replaced: dict[Operator, Operator | None] = {}
    for first in operators:
        if first in replaced:
            continue
        fused, last = first, first
        while len(following := readers[last.outputs[0]]) == 1 and following[0] not in replaced:
            if (longer := _absorb(fused, following[0])) is None:
                break
            replaced[last] = None
            fused, last = longer, following[0]
            replaced[last] = fused
    return [kept for operator in operators if (kept := replaced.get(operator, operator))]


def _readers(operators: Sequence[Operator]) -> dict[Value, list[Operator]]:
    readers = defaultdict(list)
    for operator in operators:
        for value in operator.inputs:
            readers[value].append(operator)
    return readers


def _with_swish(operators: Sequence[Operator]) -> list[Operator]:
    """ONNX spells SiLU as x * sigmoid(x)."""
    readers = _readers(operators)
    replaced: dict[Operator, Operator | None] = {}
    for gate in operators:
        if gate.kind == "Sigmoid" and len(following := readers[gate.outputs[0]]) == 1:
            (product,) = following
            if product.kind == "Multiply" and gate.inputs[0] in product.inputs:
                replaced |= {gate: None, product: Operator("Swish", gate.inputs, product.outputs, name=product.name)}
    return [kept for operator in operators if (kept := replaced.get(operator, operator))]


def _absorb(head: Operator, following: Operator) -> Operator | None:
    result, is_convolution = head.outputs[0], head.kind in CONVOLUTIONS
    if not (is_convolution or head.kind in OPERATIONS) or following.outputs[0].shape != result.shape:
        return None
    longer = dataclasses.replace(head, outputs=following.outputs)
    if following.kind in ACTIVATIONS and head.activation is None and following.inputs[0] is result:
        return dataclasses.replace(longer, activation=following, adds_before_activation=head.addend is not None)
    if following.kind != "Add" or not is_convolution or head.addend is not None:
        return None
    (other,) = (value for value in following.inputs if value is not result)
    if other.constant is None:
        return dataclasses.replace(longer, addend=other) if other.shape == result.shape else None
    if head.bias is None and head.activation is None and other.shape == (1, result.shape[1], 1, 1):
        return dataclasses.replace(longer, bias=other.constant.reshape(-1).astype(np.float32))
    return None


class _Piece(NamedTuple):
    whole: Value
    start: int


def joins_channels(operator: Operator) -> bool:
    return operator.kind == "Concat" and len(operator.outputs[0].shape) == 4 and operator.options["axis"] % 4 == 1


def rejoin(operators: Sequence[Operator]) -> list[Operator]:
    pieces = {value: piece for operator in operators for value, piece in _pieces(operator).items()}
    return [
        dataclasses.replace(operator, inputs=_wholes(operator.inputs, pieces)) if joins_channels(operator) else operator
        for operator in operators
    ]


def _pieces(operator: Operator) -> dict[Value, _Piece]:
    """Those of its outputs that are a run of its input's channels."""
    if operator.kind in ("Split", "VariadicSplit") and operator.inputs[1].fixed.item() == 1:
        edges = itertools.accumulate((value.shape[1] for value in operator.outputs), initial=0)
        return {value: _Piece(operator.inputs[0], edge) for value, edge in zip(operator.outputs, edges, strict=False)}
    if operator.kind == "Slice":
        starts, _, *steps_and_axes = (value.fixed.tolist() for value in operator.inputs[1:])
        if steps_and_axes == [[1], [1]]:
            return {operator.outputs[0]: _Piece(operator.inputs[0], starts[0])}
    return {}


def _wholes(values: Sequence[Value], pieces: dict[Value, _Piece]) -> list[Value]:
    """With each run of pieces that makes up a whole map replaced by that map."""
    result: list[Value] = []
    for whole, grouped in itertools.groupby(values, lambda value: pieces[value].whole if value in pieces else None):
        run = list(grouped)
        edges = list(itertools.accumulate((value.shape[1] for value in run), initial=0))
        is_whole = whole and edges == [*(pieces[value].start for value in run), whole.shape[1]]
        result += [whole] if whole and is_whole else run
    return result
