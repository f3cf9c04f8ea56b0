"""Taking the columns of scores that are no class out of a head, so that nothing later can report one."""

import dataclasses
from collections.abc import Sequence

import msgspec
import onnx_ir as ir

from edgesdk.converters.graph.builder import Builder
from edgesdk.converters.graph.models import set_outputs
from edgesdk.converters.graph.nodes import name_of
from edgesdk.converters.heads.kind import Found
from edgesdk.converters.rewrites.parts import Convolution
from edgesdk.heads.grid import GridHead
from edgesdk.heads.maps import MAP, MapHead
from edgesdk.heads.rows import SCORES


def keep_columns(found: Found, kept: Sequence[int]) -> Found:
    head = found.head
    if len(kept) == head.num_classes:
        return found
    network, new = found.network.clone(), Builder("classes/")
    outputs = {name_of(value): value for value in network.graph.outputs}
    for name, value in outputs.items():
        value.name = f"every_column/{name}"
    if isinstance(head, GridHead):
        for level in head.levels:
            # The classes are the last of each anchor's values in their output.
            name = level.classes or level.scores
            count = head.values(level)[name]
            first = count - head.num_classes
            of_anchor = [*range(first), *(first + column for column in kept)]
            channels = [anchor * count + at for anchor in range(len(level.anchors) or 1) for at in of_anchor]
            outputs[name] = _some_channels(new, outputs[name], channels)
    elif isinstance(head, MapHead):
        outputs[MAP] = _some_channels(new, outputs[MAP], list(kept))
    else:
        outputs[SCORES] = new.Gather(outputs[SCORES], kept, axis=2)
    network.graph.extend(new.nodes)
    return found._replace(
        network=set_outputs(network, outputs),
        head=msgspec.structs.replace(head, num_classes=len(kept)),
        reader=dataclasses.replace(found.reader, kept=tuple(kept)),
    )


def _some_channels(new: Builder, maps: ir.Value, channels: list[int]) -> ir.Value:
    """A head that still ends in a convolution can be sparse."""
    conv = Convolution.of(maps.producer())
    if conv and conv.group == 1:
        return conv.but(weight=conv.weight[channels], bias=conv.bias[channels]).build(new)
    return new.Gather(maps, channels, axis=1)
