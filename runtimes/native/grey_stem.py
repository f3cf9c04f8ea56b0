"""Checking the stem's short path for grey rows, which the colour probe never takes."""

import numpy as np

from edgesdk import _engine
from edgesdk.bundle.probe import TOLERANCE, probe_pixels
from edgesdk.runtimes.native.program import FLOAT_BYTES, InstructionSet, Program, aligned_floats
from edgesdk.runtimes.native.steps import OPERATIONS, RECORD, Kind
from edgesdk.system.arrays import Floats, Shape, relative_error

_ROWS = 8


def is_grey_stem_right(program: Program, shape: Shape, isa: InstructionSet) -> bool:
    """Compares it on the first rows of a grey probe with the path for colour, which the probe has checked."""
    steps = np.frombuffer(program.steps, RECORD)
    arena, pool = aligned_floats(program.arena_size), _engine.new_pool(1)
    pixels = np.ndarray(shape, np.uint8, arena[program.input_offset :])
    pixels[..., : 8 * _ROWS, :] = probe_pixels((min(8 * _ROWS, shape[2]), shape[3]))

    def run(step: np.ndarray[Shape, np.dtype[np.void]]) -> Floats:
        _engine.run(_engine.new_job(step.tobytes(), arena, program.constants, isa.name, 1), pool)
        out = step["out"][0]
        values = np.ndarray(out["shape"], np.float32, arena[out["offset"] :], 0, FLOAT_BYTES * out["strides"]).copy()
        return (values.view(np.uint8) ^ isa.sign_offset).astype(np.float32) if out["is_packed"] else values

    for place in np.flatnonzero(steps["kind"] == Kind.STEM):
        step = steps[place : place + 1].copy()
        step["addend"]["space"] = 0
        for view in (step["in"], step["out"]):
            view["shape"][0, 1] = 1
        out = step["out"][0]
        out["shape"][2] = min(out["shape"][2], _ROWS)
        out["strides"][1] = out["shape"][2] * out["strides"][2]
        short = run(step)
        step["operation"] = OPERATIONS["Add"]
        is_quantised = step["quantises"] or step["quantises_before_addend"]
        if relative_error(run(step), short, floor=1) > TOLERANCE["int8" if is_quantised else "fp32"]:
            return False
    return True
