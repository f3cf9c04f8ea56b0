"""As ONNX nodes, what `predict` does with a frame of any size: the region, its scale and the letterbox."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from edgesdk._imaging import LEAST_RELATIVE_SCALE
from edgesdk.bundle.manifest import Manifest, SizeRange
from edgesdk.converters.exporters.picture_graph import picture_faults
from edgesdk.converters.graph.builder import Builder, new_constant
from edgesdk.inference.scale import allowed_long_sides, camera_bounds, crop_like, long_sides_like
from edgesdk.inference.views import size_of

_FLOAT, _DOUBLE, _INT64 = ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64
_WEIGHT_ONE = 2048


class PlacedFrame(NamedTuple):
    pixels: ir.Value
    """The detector's input."""
    origin: ir.Value
    gain: ir.Value
    size: ir.Value
    """The last three are for x and y: a point on the input is at (point - origin) / gain, in a region of this size."""
    faults: list[ir.Value]
    """Where one is true, `predict` would refuse the frame."""


class FrameGraph:
    def __init__(self, new: Builder) -> None:
        self._new, self._constants = new, 0

    def placed(self, frame: ir.Value, manifest: Manifest, check_exposure: bool = True) -> PlacedFrame:
        new, geometry, roi = self._new, manifest.geometry, manifest.settings.roi
        like = self.size_of(frame)
        faults = [self._is_swapped(like, manifest.camera_sizes)] if manifest.camera_sizes else []
        if roi:
            faults.append(new.Less(like, self.double(roi[2:])))
            # Never empty, even where it lies beyond the frame.
            starts = new.Min(list(roi[1::-1]), new.Sub(new.Shape(frame, end=2), [1]))
            frame = new.Slice(frame, starts, list(roi[:1:-1]), [0, 1])
            if data := manifest.data_sizes:
                is_crop = self._is_outside(new.ReduceMax(like), *long_sides_like(data))
                like = self._either(is_crop, self.double(crop_like(size_of(roi), data)), like)
        faults.append(self._is_outside(new.ReduceMax(like), *allowed_long_sides(manifest)))
        size, canvas = self.size_of(frame), self.double(geometry.size)
        scale = new.Div(self.double(geometry.imgsz), new.ReduceMax(like))
        if check_exposure:
            faults += picture_faults(new, frame, new.Cast(scale, to=_FLOAT), manifest.exposure)

        own = new.Div(canvas, like) if geometry.resize == "stretch" else scale
        to_pixels, exact = new.Floor if geometry.resize == "top-left" else new.Round, new.Mul(size, own)
        fits = new.GreaterOrEqual(new.ReduceMin(new.Sub(canvas, to_pixels(exact))), self.double(0))
        aspect = new.Div(own, new.Gather(own, [0]))
        shrunk = new.Mul(new.ReduceMin(new.Div(canvas, new.Mul(size, aspect))), aspect)
        used = self._either(fits, own, shrunk)
        faults += [new.Less(exact, self.double(1)), new.Less(used, new.Mul(own, self.double(LEAST_RELATIVE_SCALE)))]
        nominal = new.Mul(size, used)
        filled = new.Max(to_pixels(nominal), self.double(1))
        share = self.double(0 if geometry.resize == "top-left" else 0.5)
        before = new.Floor(new.Mul(new.Sub(canvas, filled), share))
        after = new.Sub(new.Sub(canvas, filled), before)
        sides = [new.Cast(new.Gather(each, [1, 0]), to=_INT64) for each in (before, after)]
        planes, pads = self._resized(frame, size, filled), new.Concat([0], sides[0], [0], sides[1], axis=0)
        padded = new.Pad(planes, pads, self._typed(geometry.pad_value, np.uint8))
        pixels = new.Reshape(padded, [1, 3, geometry.height, geometry.width])
        if manifest.rules.box_mapping == "nominal":
            before, filled = new.Mul(new.Sub(canvas, nominal), share), nominal
        return PlacedFrame(pixels, before, new.Div(filled, size), size, faults)

    def size_of(self, frame: ir.Value) -> ir.Value:
        return self._new.Cast(self._new.Gather(self._new.Shape(frame), [1, 0]), to=_DOUBLE)

    def double(self, numbers: Any) -> ir.Value:
        return self._typed(numbers, np.float64)

    def _typed(self, numbers: Any, kind: type) -> ir.Value:
        self._constants += 1
        return new_constant(np.array(numbers, kind), f"frame/constant{self._constants}")

    def _either(self, condition: ir.Value, then: ir.Value, otherwise: ir.Value) -> ir.Value:
        """Not every ONNX Runtime has Where for doubles."""
        new = self._new
        chosen, other = (new.Cast(each, to=_DOUBLE) for each in (condition, new.Not(condition)))
        return new.Add(new.Mul(chosen, then), new.Mul(other, otherwise))

    def _is_outside(self, values: ir.Value, lowest: Any, highest: Any) -> ir.Value:
        """Whether any of them is."""
        new = self._new
        room = new.Min(new.Sub(values, self.double(lowest)), new.Sub(self.double(highest), values))
        return new.Less(new.ReduceMin(room), self.double(0))

    def _is_swapped(self, size: ir.Value, camera: SizeRange) -> ir.Value:
        new, bounds = self._new, camera_bounds(camera)
        return new.And(self._is_outside(size, *bounds), new.Not(self._is_outside(new.Gather(size, [1, 0]), *bounds)))

    def _resized(self, frame: ir.Value, size: ir.Value, filled: ir.Value) -> ir.Value:
        """RGB planes, in OpenCV's fixed point. ONNX's own Resize rounds in another way, which would move the scores."""
        new = self._new
        columns, rows = (self._taps(new.Gather(size, axis), new.Gather(filled, axis), axis) for axis in (0, 1))
        # The place of each plane's samples in a row of the frame.
        channels = np.array([[2], [1], [0]])
        columns = [(new.Add(new.Mul(places, 3), channels), weights) for places, weights in columns]
        lines, blended = new.Reshape(frame, [0, -1]), []
        for places, weights in rows:
            picked = new.Gather(lines, places, axis=0)
            terms = [new.Mul(new.Cast(new.Gather(picked, at, axis=1), to=_FLOAT), share) for at, share in columns]
            across = new.Add(*terms)
            # Its 26 bits are too many for a float, so the product is taken in two exact parts.
            wide, weights = new.Floor(new.Mul(across, 1 / 16)), new.Reshape(weights, [-1, 1, 1])
            high = new.Floor(new.Mul(weights, 1 / 16))
            low = new.Floor(new.Mul(wide, new.Sub(new.Mul(weights, 1 / 16), high)))
            blended.append(new.Floor(new.Mul(new.Add(new.Mul(wide, high), low), 1 / 4096)))
        rounded = new.Cast(new.Floor(new.Mul(new.Add(new.Add(*blended), 2.0), 0.25)), to=ir.DataType.UINT8)
        return new.Transpose(rounded, perm=[1, 0, 2])

    def _taps(self, source: ir.Value, count: ir.Value, axis: int) -> list[tuple[ir.Value, ir.Value]]:
        """For each pixel of the result, the two that it lies between, and their weights."""
        new, one = self._new, self.double(1)
        centres = new.Range(self.double(0.5), count, one)
        place = new.Cast(new.Sub(new.Mul(centres, new.Div(one, new.Div(count, source))), self.double(0.5)), to=_FLOAT)
        last = new.Cast(new.Sub(source, one), to=_FLOAT)
        place = place if axis else new.Clip(place, 0.0, last)
        before = new.Floor(place)
        fraction = new.Sub(place, before)
        return [
            (new.Cast(new.Clip(at, 0.0, last), to=_INT64), new.Round(new.Mul(share, float(_WEIGHT_ONE))))
            for at, share in ((before, new.Sub(1.0, fraction)), (new.Add(before, 1.0), fraction))
        ]
