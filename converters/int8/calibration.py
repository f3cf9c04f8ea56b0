"""Calibrating a graph with NNCF, on frames that went through the device's own preprocessing."""

import contextlib
import io
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from edgesdk.bundle.manifest import Manifest
from edgesdk.converters.graph.builder import new_constant
from edgesdk.converters.graph.models import parse, tidy
from edgesdk.converters.graph.nodes import constant, name_of, source
from edgesdk.converters.inputs.pixels import INPUT, frame_pixels
from edgesdk.converters.int8.mixing import roundings
from edgesdk.errors import ConversionError, MissingExtraError, reported_as
from edgesdk.system.telemetry import hidden, import_without_telemetry

# One grey level, before and after the graph scales its input.
_PIXEL_STEPS = {f"{INPUT}/Cast": 1, f"{INPUT}/Mul": 1 / 255}


def calibrate(
    model: ir.Model, files: Sequence[Path], manifest: Manifest, *, symmetric: bool, keep_float: Sequence[str]
) -> ir.Model:
    """The graph with QuantizeLinear and DequantizeLinear pairs. `symmetric` is the only form that TensorRT takes."""
    try:
        nncf = import_without_telemetry("nncf")
    except ImportError as error:
        raise MissingExtraError.needing("convert", error) from error
    # Without VNNI, a processor adds pairs of products in 16 bits. Weights of 7 bits cannot saturate that.
    overflow_fix = nncf.OverflowFix.DISABLE if symmetric else nncf.OverflowFix.ENABLE
    logging.getLogger("nncf").setLevel(logging.ERROR)
    with (
        reported_as(ConversionError, "NNCF cannot calibrate the graph"),
        contextlib.redirect_stdout(io.StringIO()),  # its progress bars
        warnings.catch_warnings(),
        hidden("nncf.torch"),  # imported only to ask what kind of model this is, and it prints
    ):
        warnings.simplefilter("ignore")
        quantised = nncf.quantize(
            ir.to_proto(model),
            nncf.Dataset(files, lambda file: {INPUT: frame_pixels(file, manifest)}),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(files),
            ignored_scope=nncf.IgnoredScope(
                list(keep_float), types=["MatMul", "Gemm", "ConvTranspose"], validate=False
            ),
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix),
        )
    return _for_back_end(parse(quantised), symmetric)


def _for_back_end(model: ir.Model, symmetric: bool) -> ir.Model:
    """NNCF's ranges, written in the form that the back end runs wholly in integers."""
    first: dict[object, ir.Value] = {}
    for output, pair in roundings(model).items():
        rounded, (scale, zero) = source(pair[0]), map(constant, pair[0].inputs[1:])
        assert scale is not None
        assert zero is not None
        if rounded.name in _PIXEL_STEPS and zero.dtype == np.uint8:
            # Pixels are 8 bits already. Calibrated, a frame brighter than any seen would clip.
            scale, zero = np.full_like(scale, _PIXEL_STEPS[name_of(rounded)]), np.zeros_like(zero)
        scale, zero = _symmetric(scale, zero) if symmetric else _unsigned(scale, zero)
        pair[0].outputs[0].type = ir.TensorType(ir.DataType.from_numpy(zero.dtype))
        for node in pair:
            for position, array in enumerate((scale, zero), 1):
                node.replace_input_with(position, new_constant(array, f"{node.outputs[0].name}/{position}"))
            if not scale.ndim:
                node.attributes.clear()
        # With two like pairs on one tensor, OpenVINO runs both consumers in float.
        if (same := first.setdefault((rounded, scale.tobytes(), zero.tobytes()), output)) is not output:
            output.replace_all_uses_with(same)
    return tidy(model)


def _unsigned(scale: NDArray[Any], zero: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The same levels, counted from 0, as x86 multiplies them."""
    return scale, np.asarray(zero.astype(np.int16) - np.iinfo(zero.dtype).min, np.uint8)


def _symmetric(scale: NDArray[Any], zero: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """One signed range around 0 that covers every channel's."""
    below = _unsigned(scale, zero)[1].astype(np.float32)
    return np.asarray((scale * np.maximum(below, 255 - below)).max() / 127, np.float32), np.zeros((), np.int8)
