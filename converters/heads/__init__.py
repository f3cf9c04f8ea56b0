"""Finding the head in a graph, and the graphs that follow from it. Each kind of head has one file here."""

from edgesdk.converters.heads.anchor_based import AnchorBasedKind
from edgesdk.converters.heads.anchor_free import AnchorFreeKind
from edgesdk.converters.heads.kind import HeadKind
from edgesdk.converters.heads.oriented import OrientedKind
from edgesdk.converters.heads.segmenting import AnchorBasedMasksKind, AnchorFreeMasksKind
from edgesdk.converters.heads.yolox import YoloxKind
from edgesdk.heads.anchor_based import AnchorBased
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.grid import GridHead
from edgesdk.heads.oriented import Oriented
from edgesdk.heads.segmenting import AnchorBasedMasks, AnchorFreeMasks
from edgesdk.heads.yolox import Yolox

KINDS: dict[type[GridHead], HeadKind] = {
    AnchorBased: AnchorBasedKind(),
    AnchorFree: AnchorFreeKind(),
    Yolox: YoloxKind(),
    AnchorFreeMasks: AnchorFreeMasksKind(),
    AnchorBasedMasks: AnchorBasedMasksKind(),
    Oriented: OrientedKind(),
}
"""The heads that predict from a grid, in the order in which a graph is tried."""
