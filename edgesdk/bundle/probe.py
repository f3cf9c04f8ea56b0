"""The probe: a generated input whose outputs a bundle records, so that every load can check itself."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgesdk.bundle.manifest import Graph, Precision
from edgesdk.errors import SelfCheckError
from edgesdk.system.arrays import relative_error

# Root-mean-square error over an output, relative to the output's own.
TOLERANCE: dict[Precision, float] = {"fp32": 1e-3, "fp16": 2e-2, "int8": 5e-2}
_SAMPLES_PER_OUTPUT = 4096


def probe_pixels(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Blocks at two scales under fine texture. Part of the bundle format, hence integers and no library's generator."""
    height, width = shape[-2:]
    planes = math.prod(shape[:-2])
    y = np.arange(height, dtype=np.uint32)[:, None]
    x = np.arange(width, dtype=np.uint32)[None, :]

    def noise(row: NDArray[Any], column: NDArray[Any], bits: int) -> NDArray[np.uint8]:
        mixed = (row * np.uint32(0x9E3779B1) + np.uint32(bits)) ^ (column * np.uint32(0x85EBCA6B))
        return np.asarray((mixed * np.uint32(0xC2B2AE35)) >> np.uint32(32 - bits), np.uint8)

    picture = noise(y // 53, x // 47, 7) + noise(y // 11, x // 13, 6) + noise(y, x, 5)
    tint = (np.arange(planes) * 13 % 32).astype(np.uint8)
    return (picture + tint[:, None, None]).reshape(shape)


def probe_input(graph: Graph) -> NDArray[Any]:
    pixels = probe_pixels(graph.input.shape)
    return pixels if graph.input_type == "uint8" else pixels.astype(np.float32) / 128 - 1


def record_probe(graph: Graph, outputs: Mapping[str, NDArray[Any]]) -> bytes:
    return b"".join(_sample(outputs[output.name], graph.unordered).tobytes() for output in graph.outputs)


def check_probe(graph: Graph, outputs: Mapping[str, NDArray[Any]], recorded: bytes, where: str) -> None:
    if len(record_probe(graph, outputs)) != len(recorded):
        raise SelfCheckError(f"On {where}, graph {graph.name!r} has other outputs than its bundle records.")
    tolerance = graph.tolerance or TOLERANCE[graph.precision]
    for name, error in probe_errors(graph, outputs, recorded).items():
        if error > tolerance:
            raise SelfCheckError(
                f"Self-check failed on {where}: output {name!r} of the {graph.precision} graph is off by "
                f"{error:.2%} on the probe ({tolerance:.1%} is allowed). Do not inspect with this "
                "set-up: try another precision or back end, or update the driver."
            )


def probe_errors(graph: Graph, outputs: Mapping[str, NDArray[Any]], recorded: bytes) -> dict[str, float]:
    samples = [_sample(outputs[output.name], graph.unordered) for output in graph.outputs]
    expectations = np.split(np.frombuffer(recorded, "<f4"), np.cumsum([sample.size for sample in samples[:-1]]))
    return {
        output.name: relative_error(expected, actual, floor=1)
        for output, actual, expected in zip(graph.outputs, samples, expectations, strict=True)
    }


def in_any_order(rows: NDArray[Any]) -> NDArray[Any]:
    """The same for any order of the rows: each column, sorted."""
    return np.sort(rows, axis=-2)


def _sample(output: NDArray[Any], unordered: bool) -> NDArray[np.float32]:
    values = (in_any_order(output) if unordered else output).reshape(-1)
    if values.size > _SAMPLES_PER_OUTPUT:
        # A prime step visits every channel, row and column, whatever the shape.
        values = values[np.arange(_SAMPLES_PER_OUTPUT, dtype=np.int64) * 2654435761 % values.size]
    return values.astype("<f4")
