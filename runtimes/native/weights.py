"""A convolution's weights as the kernels read them: panels x positions x depth x output channels of the panel."""

import math

import numpy as np

from edgesdk.runtimes.native.program import InstructionSet, round_up
from edgesdk.runtimes.native.steps import QuantParams, SlidingWindow
from edgesdk.system.arrays import Array, Floats, Shape

TILE = 4
# A panel this narrow runs on the AVX2 kernels, whatever the instruction set.
_NARROW = 8
_LEAST_PAIRED_CHANNELS = 128
# The finite points of csrc/engine/winograd.h, in its order.
_POINTS = (0.625, -0.625, 1.5, -1.5)
# Those of whole_winograd.h, and the sum from which on it would wrap around.
_WHOLE_POINTS = (1.0, -1.0, 2.0, -2.0)
_WHOLE_SUM_LIMIT = 2**25
_LEAST_WHOLE_CHANNELS_AT_STRIDE_2 = 48
# A dot product of bytes is twice as fast as one of halves, so less is left to pay for the transforms.
_LEAST_WHOLE_CHANNELS_WITH_DOT_PRODUCT = 32


def panel_width(channels: int, isa: InstructionSet, may_be_narrow: bool = True) -> int:
    """Wide panels reuse each input more often, but what they overshoot is computed for nothing."""
    if may_be_narrow and channels <= _NARROW < isa.lanes:
        return _NARROW
    widths = [isa.lanes * vectors for vectors in range(1, isa.most_vectors + 1)]
    return min(widths, key=lambda width: round_up(channels, width) * (1 + 0.25 * isa.lanes / width))


def direct_panels(weights: Floats, isa: InstructionSet, in_pairs: bool) -> Floats:
    """`weights` are output channels x input channels x rows x columns."""
    return _float_panels(weights.transpose(2, 3, 1, 0).reshape(1, -1, len(weights)), isa, in_pairs)


def byte_panels(integers: Array, zero_point: int, isa: InstructionSet) -> Floats:
    """The same for 8-bit weights. Each float is a word that holds those of four input channels.

    A last row holds the integers from which the sums start, which take the input's zero point out.
    """
    words = np.ascontiguousarray(integers.transpose(0, 2, 3, 1), np.int8).reshape(len(integers), -1).view(np.int32)
    starts = ((isa.sign_offset - zero_point) * integers.sum(axis=(1, 2, 3))).astype(np.int32)
    width = panel_width(len(integers), isa, may_be_narrow=False)
    return _panels(np.vstack([words.T, starts])[None], width).view(np.float32)


def depthwise_taps(weights: Array, packed: QuantParams | None) -> Floats:
    """Rows x columns x channels. For a packed input, a last row holds its zero points."""
    taps = weights[:, 0].transpose(1, 2, 0)
    zero_points = [np.broadcast_to(packed.zero_point.reshape(-1), taps.shape[1:])] if packed else []
    return np.array([*taps, *zero_points], np.float32)


def stem_panels(weights: Floats, isa: InstructionSet) -> Floats:
    """Plane by plane, and then their sum, for grey rows."""
    planes = np.concatenate([weights, weights.sum(axis=1, keepdims=True)], axis=1)
    return _panels(planes.reshape(len(weights), -1).T[None], panel_width(len(weights), isa))


def winograd_panels(weights: Floats, stride: int, isa: InstructionSet, in_pairs: bool) -> Floats:
    return _float_panels(_transformed(weights, _transform(stride, _POINTS), stride).astype(np.float32), isa, in_pairs)


def whole_winograd_panels(integers: Array, stride: int, isa: InstructionSet) -> Floats:
    """Each float is a word that holds the 16-bit weights of two input channels."""
    factors = np.array([24, 24, 24, 24, 6, 24 if stride == 1 else 6])[:, None]
    halves = _transformed(integers, np.rint(_transform(stride, _WHOLE_POINTS) * factors), stride).astype(np.int16)
    words = np.ascontiguousarray(halves.swapaxes(1, 2)).view(np.int32).swapaxes(1, 2)
    return _panels(words, panel_width(len(integers), isa, may_be_narrow=False)).view(np.float32)


def suits_whole_winograd(integers: Array, window: SlidingWindow, out_shape: Shape, isa: InstructionSet) -> bool:
    if not isa.multiplies_halves or not suits_winograd(integers, window, out_shape):
        return False
    if window.stride[0] == 2 and min(integers.shape[:2]) < _LEAST_WHOLE_CHANNELS_AT_STRIDE_2:
        return False
    if isa.has_dot_product and (window.stride[0] == 2 or integers.shape[1] < _LEAST_WHOLE_CHANNELS_WITH_DOT_PRODUCT):
        return False
    of_one_sign = max(np.maximum(each, 0).sum(axis=(1, 2, 3)).max() for each in (integers, -integers))
    return bool(255 * of_one_sign < _WHOLE_SUM_LIMIT)


def suits_winograd(weights: Array, window: SlidingWindow, out_shape: Shape) -> bool:
    """It saves products, but transforms every input and output, and reads four times the weights."""
    (batch, _, rows, columns), stride = out_shape, window.stride[0]
    if (*window.kernel, *window.dilation, window.stride[1]) != (3, 3, 1, 1, stride) or stride > 2:
        return False
    tiles = batch * math.ceil(rows / TILE) * math.ceil(columns / TILE)
    is_well_covered = 1.5 * rows * columns * batch >= tiles * TILE**2
    return tiles >= 12 and is_well_covered and weights.shape[1] >= (8 if stride == 1 else 32)


def suits_pairs(inputs: int, outputs: int, isa: InstructionSet) -> bool:
    """It saves products, but scales every input first. Only wide layers make up for that."""
    return bool(isa.pairs_products) and min(inputs, outputs) >= _LEAST_PAIRED_CHANNELS


def _transformed(weights: Array, transform: Array, stride: int) -> Array:
    """As 36 matrices of input channels x output channels."""
    phases = [transform] if stride == 1 else [transform[:5], transform[5:]]
    both_ways = np.concatenate([np.kron(down, across) for down in phases for across in phases])
    taps = weights.transpose(2, 3, 1, 0).reshape(9, -1).astype(np.float64)
    return np.reshape(both_ways @ taps, (36, -1, len(weights)))


def _transform(stride: int, finite_points: tuple[float, ...]) -> Array:
    """From a row of three weights to its six factors. The points of the polynomial are those of the kernel."""
    points = [*finite_points, 0.0] if stride == 1 else list(finite_points)
    rows = [
        np.array([1, point, point**2] if stride == 1 else [1, 0, point])
        / math.prod(point - other for other in points if other != point)
        for point in points
    ]
    at_infinity, middle_weight = [0, 0, 1], [0, 1, 0]
    return np.array([*rows[:4], at_infinity, rows[4] if stride == 1 else middle_weight], np.float64)


def _float_panels(matrices: Floats, isa: InstructionSet, in_pairs: bool) -> Floats:
    if not in_pairs:
        return _panels(matrices, panel_width(matrices.shape[2], isa))
    scales = np.sqrt(np.square(matrices).mean(axis=1, keepdims=True))
    scaled, paired = matrices / np.where(scales, scales, 1), matrices.shape[1] // 3 * 3
    own_terms = -(scaled[:, 0:paired:3] * scaled[:, 1:paired:3]).sum(axis=1, keepdims=True, dtype=np.float64)
    return _panels(np.concatenate([scaled, own_terms, scales], axis=1, dtype=np.float32), 2 * isa.lanes)


def _panels(matrices: Array, width: int) -> Floats:
    positions, depth, channels = matrices.shape
    padded = np.pad(matrices, ((0, 0), (0, 0), (0, -channels % width)))
    return padded.reshape(positions, depth, -1, width).transpose(2, 0, 1, 3)
