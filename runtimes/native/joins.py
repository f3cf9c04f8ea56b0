"""Mending what a graph cuts by channel only to join it again.

Other back ends pay for a cut, so conversion splits weights instead. Here a cut is free, and one wide convolution is
quicker than two narrow ones.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgesdk.runtimes.native.operators import Operator, Value


class _Piece(NamedTuple):
    whole: Value
    start: int


def joins_channels(operator: Operator) -> bool:
    return operator.kind == "Concat" and len(operator.outputs[0].shape) == 4 and operator.options["axis"] % 4 == 1


def rejoin(operators: Sequence[Operator]) -> list[Operator]:
    operators = _merge_siblings(operators)
    pieces = {value: piece for operator in operators for value, piece in _pieces(operator).items()}
    return [
        dataclasses.replace(operator, inputs=_wholes(operator.inputs, pieces)) if joins_channels(operator) else operator
        for operator in operators
    ]


def _merge_siblings(operators: Sequence[Operator]) -> list[Operator]:
    makers = {operator.outputs[0]: operator for operator in operators}
    replaced: dict[Operator, list[Operator]] = {}
    for join in filter(joins_channels, operators):
        for pair in itertools.pairwise(makers.get(value) for value in join.inputs):
            first, second = pair
            if first and second and _are_siblings(first, second) and replaced.keys().isdisjoint(pair):
                earlier, later = sorted((first, second), key=operators.index)
                replaced |= {earlier: _as_one(first, second), later: []}
    return [part for operator in operators for part in replaced.get(operator, [operator])]


def _are_siblings(first: Operator, second: Operator) -> bool:
    def traits(each: Operator) -> object:
        ending = each.activation and (each.activation.kind, [v.fixed.tolist() for v in each.activation.inputs[1:]])
        return each.inputs[0], each.inputs[1].shape[1:], each.options, ending

    is_simple = all(op.kind == "Convolution" and op.addend is None and op.bias is not None for op in (first, second))
    return first is not second and is_simple and traits(first) == traits(second)


def _as_one(first: Operator, second: Operator) -> list[Operator]:
    weights = np.concatenate([first.inputs[1].fixed, second.inputs[1].fixed])
    bias = np.concatenate([each.bias for each in (first, second) if each.bias is not None])
    batch, _, rows, columns = first.outputs[0].shape
    both = Value((batch, len(weights), rows, columns))
    return [
        dataclasses.replace(first, inputs=[first.inputs[0], Value(weights.shape, weights)], outputs=[both], bias=bias),
        Operator("Split", [both, Value((), np.array(1))], [*first.outputs, *second.outputs]),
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
