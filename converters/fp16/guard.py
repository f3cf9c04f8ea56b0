"""From an FP32 graph to an FP16 one that is shown to give its answers."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from edgesdk.bundle.findings import HalfPrecision
from edgesdk.bundle.probe import in_any_order, probe_pixels
from edgesdk.converters.fp16 import hazards
from edgesdk.converters.fp16.hazards import measure
from edgesdk.converters.fp16.rounding import with_true_rounding
from edgesdk.converters.graph.divergence import first_divergence
from edgesdk.converters.graph.halves import HALF_SUFFIX, lower
from edgesdk.converters.graph.nodes import dims
from edgesdk.converters.graph.running import Reference
from edgesdk.errors import VerificationError
from edgesdk.system.arrays import Array, relative_error

TOLERANCE = 0.01
# With sums in FP16 too. The self-check on a device allows 0.02.
TOLERANCE_WITH_SUMS = 0.015
# Beyond these, too little is left in FP16 to be worth the name.
_EARLY_SHARES = (1 / 8, 1 / 4, 3 / 8, 1 / 2, 5 / 8, 3 / 4)

Kept = dict[ir.Node, str]
"""The nodes that stay in FP32, and why."""
Outputs = Mapping[str, Array]
Judge = Callable[[Sequence[Outputs], Sequence[Outputs]], str | None]
"""Takes the FP32 and the FP16 outputs for each input, and says what is wrong with the answers, if anything."""


def guard(
    name: str,
    model: ir.Model,
    frames: Sequence[Array] = (),
    judge: Judge | None = None,
    *,
    decodes: bool = False,
    unordered: bool = False,
) -> tuple[ir.Model, HalfPrecision]:
    """`frames` are the user's, as the graph takes them. Raises `VerificationError` if FP16 changes the answers.

    A graph that `decodes` its boxes does that in FP32. One that is `unordered` may give its rows in another order.
    """
    shape = dims(model.graph.inputs[0])
    usual = [probe_pixels(shape), *frames]
    # A lamp that fails or a blank part should not end in NaN.
    inputs = [*usual, *(np.full(shape, level, np.uint8) for level in (0, 255))]
    peaks, expected = measure(model, inputs)
    certain = dict(hazards.measured(peaks, len(usual))) | dict(hazards.unmeasurable(model.graph))
    certain |= dict(hazards.decoding(model.graph)) if decodes else {}
    cautious = dict(hazards.suspected(model.graph)) | certain
    # TensorRT fuses attention only in FP16, and its products grow little with the frame.
    unmeasured = dict(hazards.suspected(model.graph, spares_attention=True)) | certain

    for kept in _ever_more_careful(model.graph, certain if frames else unmeasured, cautious):
        half = lower(model, kept)
        rounded = with_true_rounding(half)
        run, actual, worst = Reference(rounded), [], 0.0
        for index, tensor in enumerate(inputs):
            actual.append(run(tensor))
            error = _error(expected[index], actual[-1], unordered)
            # On a flat frame every cell ties with every other, so only NaN and infinity count.
            worst = max(worst, error) if index < len(usual) or np.isinf(error) else worst
            if fault := _describe(worst):
                break
        else:
            tensor = usual[-1]
            fault = judge and judge(expected[: len(usual)], actual[: len(usual)])
            if not (fault := fault or _fault_of_half_sums(half, usual, expected[: len(usual)], judge, unordered)):
                reasons = dict(sorted(Counter(kept.values()).items()))
                return half, HalfPrecision(name, len(frames), worst, len(model.graph), reasons)

    layer = first_divergence(model, rounded, tensor, TOLERANCE, lambda name: name.removesuffix(HALF_SUFFIX))
    raise VerificationError(f"In FP16, {fault}." + (f" The first layer that diverges is {layer}." if layer else ""))


def _fault_of_half_sums(
    half: ir.Model, inputs: Sequence[Array], expected: Sequence[Outputs], judge: Judge | None, unordered: bool
) -> str | None:
    actual = list(map(Reference(with_true_rounding(half, half_sums=True)), inputs))
    worst = max(_error(*pair, unordered) for pair in zip(expected, actual, strict=True))
    fault = _describe(worst, TOLERANCE_WITH_SUMS) or (judge and judge(expected, actual))
    return f"on a GPU that also adds in FP16, {fault}" if fault else None


def _ever_more_careful(graph: ir.Graph, first: Kept, cautious: Kept) -> Iterator[Kept]:
    """Where ranges are not the trouble, it is rounding in early layers that later ones magnify, as DRConv's do."""
    yield first
    if len(cautious) > len(first):
        yield cautious
    for share in _EARLY_SHARES:
        yield dict.fromkeys(list(graph)[: round(share * len(graph))], "rounding that later layers magnify") | cautious


def _error(expected: Outputs, actual: Outputs, unordered: bool) -> float:
    view = in_any_order if unordered else np.asarray
    return max(relative_error(view(expected[name]), view(actual[name]), floor=1) for name in expected)


def _describe(error: float, limit: float = TOLERANCE) -> str | None:
    if not np.isfinite(error):
        return "the outputs hold NaN or infinity"
    return f"the outputs are off by {error:.1%} (limit {limit:.1%})" if error > limit else None
