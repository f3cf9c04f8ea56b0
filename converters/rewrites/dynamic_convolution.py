"""DRConv, in operators that every back end compiles.

Conv(x, filters made at run time)          ->  MatMul(filters, shifted copies of x)
Conv(x, filters that mix a few fixed ones) ->  MatMul(the fixed ones, x under each one's spatial weights)
ScatterElements(zeros, ArgMax(guide), 1)   ->  Where(ArgMax(guide) == region, 1, 0)
"""

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.nodes import attribute, constant, dims, maker, source
from edgesdk.converters.rewrites.parts import Affine, Convolution, Sliding
from edgesdk.converters.rewrites.rule import Declined, rule
from edgesdk.system.arrays import Array

# With fewer outputs for a region, the extra pass over memory costs more than the multiplications that it saves.
_MIN_FACTORED_WIDTH = 48


@rule("run-time filters as a matrix product", "Conv", block="DRConv")
def dynamic_convolution(new: Builder, node: ir.Node) -> ir.Value | None:
    x, filters = source(node), source(node, 1)
    if constant(filters) is not None:
        return None
    if not (sliding := Sliding.of(node)):
        raise Declined("only 2-D convolutions with explicit padding are handled")
    batch, outputs, rows, columns = dims(node.outputs[0])
    group, (_, inputs, height, width) = attribute(node, "group", 1), dims(filters)
    if (batch, group, sliding.strides) == (1, 1, (1, 1)) and (generator := _thin_generator(filters)):
        product = _factored(new, generator, _shifted_copies(new, node, sliding), dims(filters))
    else:
        if sliding.strides == (1, 1):
            patches, filters = _shifted_copies(new, node, sliding), new.Transpose(filters, perm=[0, 2, 3, 1])
        else:  # a fixed convolution, with a single 1 in each filter, makes the copies
            taps = np.tile(np.eye(height * width), (dims(x)[1], 1)).reshape(-1, 1, height, width)
            patches = new.Conv(x, taps, group=dims(x)[1], **vars(sliding))
        patches = new.Reshape(patches, [batch, group, inputs * height * width, rows * columns])
        product = new.MatMul(new.Reshape(filters, [1, group, outputs // group, -1]), patches)
    result = new.Reshape(product, dims(node.outputs[0]))
    return new.Add(result, new.Reshape(node.inputs[2], [-1, 1, 1])) if any(node.inputs[2:]) else result


def _thin_generator(filters: ir.Value) -> Convolution | None:
    """The 1x1 convolution that writes the filters, if it mixes fewer fixed ones than a filter has taps."""
    (outputs, inputs, *kernel), scale = dims(filters), 1.0
    while (node := filters.producer()) and node.op_type != "Conv":
        if (affine := Affine.of(node)) and not affine.shift.any() and not np.ptp(affine.scale):
            filters, scale = affine.x, scale * affine.scale[0]
        elif node.op_type == "Reshape":
            filters = source(node)
        else:
            return None
    conv = Convolution.of(node)
    if not conv or not conv.but(group=1).is_pointwise or dims(filters) != (1, outputs * inputs, *kernel):
        return None
    pays = conv.weight.shape[1] + 1 < np.prod(kernel) and outputs // conv.group >= _MIN_FACTORED_WIDTH
    return conv.but(weight=conv.weight * scale, bias=conv.bias * scale) if pays and not outputs % conv.group else None


def _factored(new: Builder, generator: Convolution, patches: ir.Value, filter_shape: tuple[int, ...]) -> ir.Value:
    """A region's filter is `sum(hidden[j, tap] * weight[j]) + bias`: spatial weights, times fixed 1x1 filters."""
    (outputs, inputs, height, width), regions = filter_shape, generator.group
    hidden = new.Reshape(generator.x, [regions, -1, height * width])
    spatial = new.Concat(hidden, np.ones((regions, 1, height * width)), axis=1)
    weighted = new.MatMul(new.Reshape(spatial, [-1, height * width]), new.Reshape(patches, [height * width, -1]))
    width_of_region, columns = outputs // regions, np.column_stack([generator.weight[:, :, 0, 0], generator.bias])
    fixed = columns.reshape(regions, width_of_region, inputs, -1).swapaxes(2, 3).reshape(regions, width_of_region, -1)
    return new.MatMul(fixed, new.Reshape(weighted, [regions, fixed.shape[2], -1]))


def _shifted_copies(new: Builder, conv: ir.Node, sliding: Sliding) -> ir.Value:
    """In the order kernel row, kernel column, channel. With the columns shifted first, a row's shift is one block."""
    (_, inputs, height, width), (_, _, rows, columns) = dims(source(conv, 1)), dims(conv.outputs[0])
    (top, left, bottom, right), (down, across) = sliding.pads, sliding.dilations
    x = new.Reshape(source(conv), [-1, inputs, *dims(source(conv))[2:]])
    if any(sliding.pads):
        x = new.Pad(x, [0, 0, top, left, 0, 0, bottom, right])
    if width > 1:
        x = new.Concat(*(new.Slice(x, [at], [at + columns], [3]) for at in range(0, width * across, across)), axis=1)
    x = new.Reshape(x, [0, 0, -1])
    if height > 1:
        starts = range(0, height * down * columns, down * columns)
        x = new.Concat(*(new.Slice(x, [at], [at + rows * columns], [2]) for at in starts), axis=1)
    return x


@rule("scatter as a comparison", "ScatterElements")
def one_hot(new: Builder, node: ir.Node) -> ir.Value:
    background, indices, marks = (source(node, position) for position in range(3))
    shape = dims(background)
    axis = attribute(node, "axis", 0) % len(shape)
    is_one_each = dims(indices) == (*shape[:axis], 1, *shape[axis + 1 :])
    if not is_one_each or attribute(node, "reduction", "none") != "none" or not _is_choice(indices):
        raise Declined("it does not mark one place that ArgMax chose")
    places = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
    return new.Where(new.Equal(indices, places), _compact(marks), _compact(background))


def _is_choice(indices: ir.Value) -> bool:
    """Any other index might count from the end."""
    while node := maker(indices, "Reshape", "Unsqueeze", "Cast"):
        indices = source(node)
    return maker(indices, "ArgMax", "ArgMin", "TopK") is not None


def _compact(value: ir.Value) -> ir.Value | Array:
    numbers = constant(value)
    is_uniform = numbers is not None and numbers.dtype == np.float32 and not np.ptp(numbers)
    return numbers.ravel()[:1] if numbers is not None and is_uniform else value
