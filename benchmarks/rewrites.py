"""The table of docs/rewrites.md: each block's time before and after its rewrites.

python -m benchmarks.rewrites [WORD...]
"""

import argparse
import contextlib
import time
from functools import partial

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from edgesdk.converters.graph.models import serialize
from edgesdk.converters.packing import describe_graph
from edgesdk.converters.rewrites import rewrite_graph
from edgesdk.errors import UnsupportedGraphError
from edgesdk.runtimes import open_runtime
from edgesdk.system.machine import processor
from tests.converters.rewrites.models import as_if_trained, graph_of, noise
from tests.converters.rewrites.spellings import SPELLINGS, GnConv, HorBlock, LiteAttention, conv, spd

SECONDS_EACH = 1.5

# A block, its channels and the side of its map.
CASES = {
    "SPD + 1x1, alone": (SPELLINGS["spd by column"], 64, 160),
    "SPD + 1x1": (SPELLINGS["spd by column"], 64, 160),
    "SPD by pixel_unshuffle + 1x1": (SPELLINGS["spd by pixel_unshuffle"], 64, 160),
    "SPD into a concat and a C3": (SPELLINGS["spd into a concat"], 64, 80),
    "Focus and the next convolution, alone": (lambda c: nn.Sequential(spd(c, 32, 3), conv(32, 4, 3, 2)), 3, 640),
    "gnConv of order 3": (GnConv, 64, 80),
    "HorBlock of order 5": (partial(HorBlock, order=5), 128, 40),
    "HorBlock with an FFT": (SPELLINGS["horblock with an FFT"], 128, 40),
    "Linear attention, pixels first": (partial(LiteAttention, tokens_last=False, width=16), 64, 40),
    "Linear attention, pixels last": (partial(LiteAttention, tokens_last=True, width=16), 64, 40),
    "DRConv, narrow": (SPELLINGS["drconv grouped by batch"], 32, 40),
    "DRConv": (SPELLINGS["drconv grouped by batch"], 64, 40),
    "DRConv, wide": (SPELLINGS["drconv grouped by batch"], 128, 20),
    "SimAM": (SPELLINGS["simam by sum"], 64, 80),
    "CBAM with pools as large as the map": (SPELLINGS["cbam with linear layers"], 64, 80),
    "GAM with a shuffle": (SPELLINGS["gam with a shuffle"], 64, 40),
    "Weighted sum": (SPELLINGS["fusion by sum"], 64, 80),
    "Weighted concat": (SPELLINGS["fusion by concat"], 64, 80),
    "RepConv": (SPELLINGS["repconv"], 64, 80),
    "Implicit layers": (SPELLINGS["implicit layers"], 64, 80),
    "SPP": (SPELLINGS["spp"], 256, 20),
    "Upsample, concat, 1x1": (SPELLINGS["top-down"], 64, 80),
}


def exported(name: str) -> ir.Model:
    """Unless it is alone, the block lies between two thin convolutions, which give it a network's memory layout."""
    build, channels, side = CASES[name]
    if name.endswith("alone"):
        return graph_of(as_if_trained(lambda: build(channels)), noise(1, channels, side, side))
    thin = partial(conv, act=nn.ReLU)
    network = as_if_trained(lambda: nn.Sequential(thin(4, channels), build(channels), thin(channels, 4)))
    return graph_of(network, noise(1, 4, side, side))


def median_milliseconds(backend: str, models: list[ir.Model]) -> list[float]:
    """CPU time on one thread. The models take turns, so that other load weighs on each alike."""
    runtime = open_runtime(backend, threads=1)
    with contextlib.ExitStack() as opened:
        slots = []
        for model in models:
            graph = describe_graph("block", "fp32", model)
            compiled = opened.enter_context(contextlib.closing(runtime.compile(graph, serialize(model))))
            slots.append(opened.enter_context(compiled.slot()))
            slots[-1].input[...] = noise(*graph.input.shape)
        seconds, end = [], time.process_time() + SECONDS_EACH
        while time.process_time() < end:
            for slot in slots:
                slot.run()  # brings its weights back into the cache
                start = time.process_time()
                slot.run()
                seconds.append(time.process_time() - start)
    return list(1e3 * np.median(np.reshape(seconds, (-1, len(models))), axis=0))


def gain(backend: str, plain: ir.Model, rewritten: ir.Model) -> str:
    """The time after the rewrites, and the speed-up."""
    with contextlib.suppress(UnsupportedGraphError):
        before, after = median_milliseconds(backend, [plain, rewritten])
        return f"{after:.2f} | {before / after:.2f}"
    with contextlib.suppress(UnsupportedGraphError):
        return f"{median_milliseconds(backend, [rewritten])[0]:.2f} | runs only rewritten"
    return "does not run | "


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the blocks whose names hold one of these")
    words = parser.parse_args().words or [""]
    torch.set_num_threads(1)
    print(f"OpenVINO {open_runtime('openvino').version} on {processor()['name']}\n")
    print("| Block | Input | OpenVINO, ms | Speed-up | `native`, ms | Speed-up |\n|---|---|---|---|---|---|")
    for name, (_, channels, side) in CASES.items():
        if any(word.lower() in name.lower() for word in words):
            plain = exported(name)
            cells = (gain(backend, plain, rewrite_graph(plain)[0]) for backend in ("openvino", "native"))
            print(f"| {name} | {channels}x{side}x{side} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
