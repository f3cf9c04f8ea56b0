"""Saving passes over a map: folding operators into the one before them, and joining what was cut without a copy."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgesdk.runtimes.native.operators import Operator, Value, constant
from edgesdk.runtimes.native.steps import (
    ACTIVATIONS,
    FROM_LIBRARY,
    LINEAR,
    OPERATIONS,
    PACKED_CHANNELS,
    Activation,
    Epilogue,
)

# ONNX spells these as x times a chain of functions of x. Each link is an operator and its parameter.
_SELF_PRODUCTS: dict[str, list[tuple[str, float]]] = {
    "Silu": [("Sigmoid", 0)],
    "Mish": [("Softplus", 0), ("Tanh", 0)],
    "HardSwish": [("HardSigmoid", 1 / 6)],
}


def fuse(operators: Sequence[Operator]) -> list[Operator]:
    operators = _with_whole_activations(operators)
    readers = _readers(operators)
    # A fused operator runs where its last part stood: by then its addend is ready.
    replaced: dict[Operator, Operator | None] = {}
    for first in operators:
        if first in replaced:
            continue
        fused, last = first, first
        while len(following := readers[last.output]) == 1 and following[0] not in replaced:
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


def _with_whole_activations(operators: Sequence[Operator]) -> list[Operator]:
    readers = _readers(operators)
    replaced: dict[Operator, Operator | None] = {}
    for first, (kind, links) in itertools.product(operators, _SELF_PRODUCTS.items()):
        chain = [first]
        for link, parameter in links:
            last = chain[-1]
            if last.kind != link or not math.isclose(last.epilogue.activation.parameter, parameter, rel_tol=1e-6):
                break
            chain += readers[last.output] if len(readers[last.output]) == 1 else [first]
        else:
            if (product := chain[-1]).kind == "Mul" and first.inputs[0] in product.inputs:
                replaced |= dict.fromkeys(chain)
                epilogue = Epilogue(activation=Activation(kind))
                replaced[product] = Operator(kind, first.inputs, product.output, {}, product.layer, epilogue)
    return [kept for operator in operators if (kept := replaced.get(operator, operator))]


def _absorb(first: Operator, following: Operator) -> Operator | None:
    """One operator that does the work of both, if the second fits into the epilogue of the first."""
    result, epilogue, is_convolution = first.output, first.epilogue, first.kind == "Conv"
    has_weights = is_convolution or first.kind == "Dense"
    if not (has_weights or first.kind in OPERATIONS) or following.output.shape != result.shape:
        return None

    def longer(addend: Value | None = first.addend, **changes: Any) -> Operator:
        return dataclasses.replace(first, output=following.output, epilogue=epilogue._replace(**changes), addend=addend)

    is_linear = epilogue.activation == LINEAR and not (epilogue.quantisation or epilogue.quantisation_before_addend)
    if following.kind in ACTIVATIONS and following.kind not in FROM_LIBRARY and is_linear:
        return longer(activation=following.epilogue.activation, adds_before_activation=first.addend is not None)
    if not has_weights:
        return None
    if is_convolution and following.kind == "Quantise" and (quantisation := following.epilogue.quantisation):
        fits = epilogue.quantisation is None and quantisation.is_by_channel and has_whole_words(first)
        return longer(quantisation=quantisation) if fits else None
    if following.kind not in ("Add", "Mul") or first.addend is not None:
        return None
    (other,) = (value for value in following.inputs if value is not result)
    if epilogue.activation.kind == "Relu" and other.constant is not None and other.constant.size == 1:
        return _after_relu(longer(), following.kind, other.constant.item())
    if following.kind == "Mul":
        return None
    if other.constant is None and other.shape == result.shape:
        return longer(addend=other, quantisation_before_addend=epilogue.quantisation, quantisation=None)
    by_channel = (result.shape[1], 1, 1) if is_convolution else result.shape[-1:]
    if other.constant is not None and is_linear and other.shape in (by_channel, (1, *by_channel)):
        bias = other.constant.reshape(-1) + (0 if epilogue.bias is None else epilogue.bias)
        return longer(bias=bias.astype(np.float32))
    return None


def _after_relu(layer: Operator, kind: str, number: float) -> Operator | None:
    """A layer that ends in a ReLU, and then adds this number or multiplies by it, as HGNetV2's layers do."""
    (source, weights), epilogue = layer.inputs, layer.epilogue
    factor, shift = (number, 0.0) if kind == "Mul" else (1.0, number)
    if not (factor > 0 and math.isfinite(number)) or weights.quantised or epilogue.quantisation:
        return None
    bias = np.float32((0 if epilogue.bias is None else epilogue.bias) * factor + shift)
    floor = epilogue.activation.parameter * factor + shift
    return dataclasses.replace(
        layer,
        inputs=[source, constant(weights.fixed * np.float32(factor))],
        epilogue=epilogue._replace(bias=np.asarray(bias), activation=Activation("Relu", floor)),
    )


def has_whole_words(convolution: Operator) -> bool:
    """Whether its result could be stored in bytes. Each group is a step of its own, unless it is depthwise."""
    source, weights = convolution.inputs
    groups = source.shape[1] // weights.shape[1]
    return groups == 1 or is_depthwise(convolution) or not weights.shape[0] // groups % PACKED_CHANNELS


def is_depthwise(convolution: Operator) -> bool:
    source, weights = convolution.inputs
    return weights.shape[:2] == (source.shape[1], 1)


def joins_channels(operator: Operator) -> bool:
    return operator.kind == "Concat" and len(operator.output.shape) == 4 and operator.options["axis"] == 1


def rejoin(operators: Sequence[Operator]) -> list[Operator]:
    """With each run of pieces that makes up a whole map in a concatenation replaced by that map."""
    pieces = {operator.output: operator for operator in operators if _takes_channels(operator)}
    return [
        dataclasses.replace(operator, inputs=_wholes(operator.inputs, pieces)) if joins_channels(operator) else operator
        for operator in operators
    ]


def _takes_channels(operator: Operator) -> bool:
    if operator.kind != "Slice" or len(shape := operator.output.shape) != 4:
        return False
    whole = operator.inputs[0].shape
    return bool(shape[:1] + shape[2:] == whole[:1] + whole[2:] and operator.options["index"][1].step == 1)


def _wholes(values: Sequence[Value], pieces: dict[Value, Operator]) -> list[Value]:
    result: list[Value] = []
    for whole, grouped in itertools.groupby(values, lambda value: pieces[value].inputs[0] if value in pieces else None):
        run = list(grouped)
        edges = list(itertools.accumulate((value.shape[1] for value in run), initial=0))
        is_whole = whole and edges == [*(pieces[value].options["index"][1].start for value in run), whole.shape[1]]
        result += [whole] if whole and is_whole else run
    return result
