"""Arithmetic and time for each layer of a bundle's detector."""

from collections import Counter

from edgesdk.bundle import Bundle
from edgesdk.converters.graph.cost import node_flops
from edgesdk.converters.graph.nodes import layer, name_of
from edgesdk.converters.packing import read_graph
from edgesdk.evaluation.benchmark import Benchmark
from edgesdk.reports.writing import LayerCost
from edgesdk.runtimes import open_runtime

_MOST_LAYERS = 48
_OTHER = "(copies and conversions)"


def profile_layers(bundle: Bundle, running: Benchmark) -> list[LayerCost]:
    """For the graph that runs on every frame, in its order, by the finest module paths that fit a page."""
    runtime = open_runtime(running.backend, running.device)
    graph = runtime.main_graph(bundle, running.precision)
    assert graph is not None
    nodes = [node for node in read_graph(bundle, graph).graph if "uantizeLinear" not in node.op_type]
    named = ((name, node) for node in nodes for name in (node.name, *map(name_of, node.outputs)))
    paths = {name: layer(node).replace("/", ".").split(".") for name, node in named}
    depth = max((d for d in (1, 2, 3) if len({tuple(path[:d]) for path in paths.values()}) <= _MOST_LAYERS), default=1)
    layers = {name: ".".join(path[:depth]) for name, path in paths.items()}

    flops: Counter[str] = Counter()
    for node in nodes:
        flops[layers[node.outputs[0].name]] += node_flops(node)
    milliseconds = dict.fromkeys([*flops, _OTHER], 0.0)
    for name, seconds in runtime.profile(graph, bundle.files[graph.model_file]).items():
        # OpenVINO names a fused operator after one of its parts, and may add a suffix.
        milliseconds[layers.get(name) or layers.get(name.rpartition("/")[0], _OTHER)] += 1000 * seconds
    shown = set(sorted(milliseconds, key=lambda name: (milliseconds[name], flops[name]), reverse=True)[:_MOST_LAYERS])
    return [
        LayerCost(name, flops[name], ms) for name, ms in milliseconds.items() if name in shown and (ms or flops[name])
    ]
