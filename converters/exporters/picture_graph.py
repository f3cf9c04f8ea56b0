"""As ONNX nodes, the exposure check: the figures that the C measures, against the same limits."""

import math

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.images.exposure import LIT, Exposure, limits_by_size

_FLOAT, _INT64 = ir.DataType.FLOAT, ir.DataType.INT64
_SAMPLES_A_SIDE = 64


def picture_faults(new: Builder, picture: ir.Value, scale: ir.Value, known: Exposure | None) -> list[ir.Value]:
    """Where one is true, the picture cannot be judged."""
    figures = picture_figures(new, picture, new.Cast(new.Max(new.Round(new.Div(1.0, scale)), 1.0), to=_INT64))
    size = new.Mul(new.Cast(new.Gather(new.Shape(picture), [1, 0]), to=_FLOAT), scale)
    faults, is_too_small = [], None
    for least, limits in limits_by_size(known):
        is_large_enough = new.GreaterOrEqual(new.ReduceMin(new.Sub(size, np.array(least, float))), 0.0)
        applies = is_large_enough if is_too_small is None else new.And(is_large_enough, is_too_small)
        is_too_small = new.Not(is_large_enough)
        for limit in limits:
            for bound, compare in ((limit.lowest, new.Less), (limit.highest, new.Greater)):
                if math.isfinite(bound):
                    faults.append(new.And(applies, compare(figures[limit.figure], float(bound))))
    return faults


def picture_figures(new: Builder, picture: ir.Value, reach: ir.Value) -> dict[str, ir.Value]:
    """Under the names of `Figures`."""
    rows, columns = (_sampled(new, new.Gather(new.Shape(picture), axis), reach) for axis in (0, 1))

    def samples(row: int, column: int) -> ir.Value:
        return new.Cast(new.Gather(new.Gather(picture, rows[row], axis=0), columns[column], axis=1), to=_FLOAT)

    sums = new.ReduceSum(samples(0, 0), [2], keepdims=0)
    return (
        _light(new, picture, sums)
        | _lost_rows(new, sums)
        | _texture(new, *(new.Gather(samples(*at), 1, axis=2) for at in ((0, 0), (0, -1), (0, 1), (-1, 0), (1, 0))))
    )


def _sampled(new: Builder, side: ir.Value, reach: ir.Value) -> dict[int, ir.Value]:
    """The places of the samples along one side, and of their neighbours before and after."""
    step = new.Add(new.Mul(new.Div(new.Div(new.Add(side, _SAMPLES_A_SIDE - 1), _SAMPLES_A_SIDE), 2), 2), 1)  # odd
    places = new.Range(new.Div(step, 2), side, step)
    return {0: places, -1: new.Max(new.Sub(places, reach), 0), 1: new.Min(new.Add(places, reach), new.Sub(side, 1))}


def _light(new: Builder, picture: ir.Value, sums: ir.Value) -> dict[str, ir.Value]:
    listed = new.Reshape(sums, [-1])
    brightest = new.several("TopK", 2, listed, new.Add(new.Div(new.Shape(listed), [100]), [1]))[0]
    apart = new.Sub(listed, new.ReduceMean(listed))
    every = new.MatMul(new.Cast(new.Reshape(picture, [-1, 3]), to=_FLOAT), np.ones(3))
    highest = new.ReduceMax(every)
    return {
        "contrast": new.Div(new.Sqrt(new.ReduceMean(new.Mul(apart, apart))), 3.0),
        "darkest": new.Floor(new.Div(new.ReduceMin(listed), 3.0)),
        "highlight": new.Ceil(new.Div(new.ReduceMin(brightest), 3.0)),
        "is_lit": new.Cast(new.GreaterOrEqual(highest, 3.0 * LIT), to=_FLOAT),
        "varies": new.Cast(new.Greater(highest, new.ReduceMin(every)), to=_FLOAT),
        "balance": new.Min(*(_balance(new, new.ReduceSum(sums, [axis], keepdims=0)) for axis in (0, 1))),
    }


def _balance(new: Builder, sums: ir.Value) -> ir.Value:
    count = new.Shape(sums)
    halves = new.Slice(sums, [0], new.Div(new.Add(count, [1]), [2])), new.Slice(sums, new.Div(count, [2]), count)
    first, second = (new.Add(new.ReduceSum(half), 1.0) for half in halves)
    return new.Div(new.Min(first, second), new.Max(first, second))


def _lost_rows(new: Builder, sums: ir.Value) -> dict[str, ir.Value]:
    highest, lowest = (reduce(sums, axes=[1], keepdims=0) for reduce in (new.ReduceMax, new.ReduceMin))
    is_zero = new.Cast(new.Equal(highest, 0.0), to=_FLOAT)
    # The rows of one run have as many other rows before them.
    before = new.CumSum(new.Sub(1.0, is_zero), 0)
    runs = new.MatMul(new.Cast(new.Equal(new.Unsqueeze(before, [1]), before), to=_FLOAT), is_zero)
    return {
        "zero_rows": new.Div(new.ReduceMax(runs), new.Cast(new.Shape(runs), to=_FLOAT)),
        "flat_rows": new.ReduceMean(new.Cast(new.Equal(highest, lowest), to=_FLOAT)),
    }


def _texture(
    new: Builder, own: ir.Value, left: ir.Value, right: ir.Value, above: ir.Value, below: ir.Value
) -> dict[str, ir.Value]:
    along_axes = [new.Sub(new.Mul(own, 2.0), new.Add(*pair)) for pair in ((left, right), (above, below))]
    second = new.Concat(*along_axes, axis=0)
    return {
        "sharpness": new.Sqrt(new.ReduceMean(new.Mul(second, second))),
        "roughness": new.ReduceMean(new.Abs(new.Sub(own, right))),
    }
