"""Folding biases, sums and activations into the operator before them, which spares a pass over the map each."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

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
                replaced |= {gate: None, product: Operator("Swish", gate.inputs, product.outputs)}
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
