"""Running the network over a frame's tiles."""

import dataclasses

import msgspec
import numpy as np

from edgesdk.detections import Detections, moved
from edgesdk.images.frame import Frame
from edgesdk.inference.network import Call, Network
from edgesdk.inference.tiling.pieces import Pieces, with_large
from edgesdk.inference.tiling.plan import Look, TilePlan
from edgesdk.system.concurrency import ordered_map
from edgesdk.system.stopwatch import Stopwatch


def find_in_tiles(network: Network, plan: TilePlan, frame: Frame, call: Call) -> Detections:
    """The limit of the rules is for each tile, and a `max_det` that was set for the frame. A tile that fails raises."""
    (grid, looks), rules = plan.covering(frame.size), call.rules
    found = inspect_tiles(network, frame, looks, call)
    tiles = len(grid.rows) * len(grid.columns)
    pieces = Pieces.of(found[:tiles])
    groups = pieces.grouped(grid, plan.margin, rules.agnostic)
    joined = pieces.joined(groups, ~groups.is_sliver)
    for overall in found[tiles:]:
        # Whatever fits into the overlap, some tile has seen whole and in more detail.
        joined = with_large(joined, overall, [side * plan.settings.tile_overlap for side in plan.tile], rules.agnostic)
    kept = joined[
        np.argsort(-joined.confidence, kind="stable")[: None if plan.settings.has_rules else plan.settings.max_det]
    ]
    return dataclasses.replace(kept, truncated=kept.truncated or len(kept) < len(joined))


def inspect_tiles(network: Network, frame: Frame, looks: list[Look], call: Call) -> tuple[Detections, ...]:
    """What each pass finds, in pixels of the frame."""
    rules = msgspec.structs.replace(call.rules, box_mapping="exact")

    def inspect(look: Look) -> tuple[Detections, Stopwatch]:
        (window, placement), own = look, Stopwatch()
        found = network.find(frame.crop(*window), placement, call._replace(rules=rules, stopwatch=own))
        if len(found):  # a box may lie wholly in the padding
            found = found[
                (np.minimum(found.xyxy[:, 2:], found.frame_size) > np.maximum(found.xyxy[:, :2], 0)).all(axis=1)
            ]
        found = moved(found, *window[:2], frame.size)
        own.lap("postprocess")
        return found, own

    results, stopwatches = zip(*ordered_map(inspect, looks, network.workers), strict=True)
    _share_out(call.stopwatch, stopwatches)
    return results


def _share_out(stopwatch: Stopwatch, concurrent: tuple[Stopwatch, ...]) -> None:
    """Book the time since the last lap in the proportions that the tiles spent, so that the stages still add up."""
    before = stopwatch.seconds["inference"]
    stopwatch.lap("inference")
    elapsed, stopwatch.seconds["inference"] = stopwatch.seconds["inference"] - before, before
    spent = {stage: sum(each.seconds[stage] for each in concurrent) for stage in stopwatch.seconds}
    for stage, seconds in spent.items():
        stopwatch.seconds[stage] += elapsed * seconds / sum(spent.values())
