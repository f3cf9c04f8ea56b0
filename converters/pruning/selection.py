"""Choosing the channels to remove: again and again, the block that does the least harm for the time that it saves.

A layer that loses an input can make up for the part of it that its other inputs predict. The harm is the rest,
weighted by the gradients, as in Optimal Brain Surgeon.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from edgesdk.converters.graph.nodes import name_of, source
from edgesdk.converters.pruning.channels import Channels, Ids
from edgesdk.converters.pruning.layers import is_dense, layer_name
from edgesdk.converters.pruning.sensitivity import Sensitivity
from edgesdk.converters.pruning.work import Work
from edgesdk.system.arrays import Array

BLOCK = 8
"""Widths stay multiples of this: one vector of AVX2, two of NEON, and two words of 8-bit channels."""
_DAMPING = 1e-5
_SHORTLIST = 4 * BLOCK


class _Reader(NamedTuple):
    """The input channels of one dense layer."""

    ids: Ids
    precision: Array
    """The inverse of their covariance."""
    gradients: Array

    def among(self, ids: Ids) -> "_Reader":
        places = np.flatnonzero(np.isin(self.ids, ids))
        return _Reader(self.ids[places], self.precision[places][:, places], self.gradients[places][:, places])

    def remove(self, channel: int) -> None:
        for place in np.flatnonzero(self.ids == channel):
            shares = self.precision[place] / self.precision[place, place]
            handed_on = np.outer(shares, self.gradients[place] - self.gradients[place, place] / 2 * shares)
            self.gradients[:] -= handed_on + handed_on.T
            self.precision[:] -= np.outer(shares, self.precision[place])


def choose_channels(
    model: ir.Model, channels: Channels, sensitivity: Mapping[str, Sensitivity], work: Work, share: float
) -> Ids:
    """The ids to remove, so that this share of the work is left, or as little as can be."""
    readers = [
        _reader(channels.ids[name_of(source(node))], sensitivity[layer_name(node)])
        for node in model.graph
        if is_dense(node) and layer_name(node) in channels.ids
    ]
    left, removed = list(channels.groups), np.zeros(len(channels.groups))
    read_by = [{index for index, reader in enumerate(readers) if group[0] in reader.ids} for group in left]
    offers: dict[int, tuple[float, list[int]]] = {}
    goal, gone = share * work.without(removed), []
    while (now := work.without(removed)) > goal and (able := [i for i, ids in enumerate(left) if len(ids) > BLOCK]):
        for index in set(able) - offers.keys():
            offers[index] = _next_block(left[index], [readers[each] for each in read_by[index]])
        trials = np.tile(removed, (len(able), 1))
        trials[range(len(able)), able] += [len(offers[index][1]) for index in able]
        best = int(np.argmin([offers[index][0] for index in able] / (now - work.without(trials))))
        chosen, block, removed = able[best], offers[able[best]][1], trials[best]
        for index in read_by[chosen]:
            for channel in block:
                readers[index].remove(channel)
        gone += block
        left[chosen] = np.setdiff1d(left[chosen], block)
        offers = {i: offer for i, offer in offers.items() if i != chosen and not read_by[i] & read_by[chosen]}
    return np.array(gone, np.int64)


def _reader(ids: Ids, sensitivity: Sensitivity) -> _Reader:
    covariance = sensitivity.covariance.numpy()
    # In units of each channel's own spread, so that the damping treats them alike.
    spread = np.sqrt(np.maximum(covariance.diagonal(), 0) + 1e-9 * covariance.diagonal().mean() + 1e-12)
    scales = np.outer(spread, spread)
    precision = np.linalg.inv(covariance / scales + _DAMPING * np.eye(len(ids)))
    return _Reader(ids, precision, sensitivity.gradients.numpy() * scales)


def _next_block(ids: Ids, readers: list[_Reader]) -> tuple[float, list[int]]:
    """The channels that a group would lose next, and their harm."""
    count, total, block = len(ids) % BLOCK or BLOCK, 0.0, []
    ids = ids[np.argsort(_harms(ids, readers), kind="stable")[:_SHORTLIST]]
    trials = [reader.among(ids) for reader in readers]
    for _ in range(count):
        harms = _harms(ids, trials)
        least = int(harms.argmin())
        total += harms[least]
        block.append(int(ids[least]))
        ids = np.delete(ids, least)
        for trial in trials:
            trial.remove(block[-1])
    return total, block


def _harms(ids: Ids, readers: list[_Reader]) -> Array:
    """For each of these channels alone."""
    total = np.zeros(len(ids))
    for reader in readers:
        total += (ids[:, None] == reader.ids) @ (reader.gradients.diagonal() / reader.precision.diagonal().clip(1e-30))
    return total
