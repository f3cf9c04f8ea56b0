"""Finding the head in a graph, and the graphs that follow from it. Each kind of head has one file here."""

from edgesdk.converters.heads.anchor_based import AnchorBasedKind
from edgesdk.converters.heads.anchor_free import AnchorFreeKind
from edgesdk.converters.heads.kind import HeadKind
from edgesdk.heads import AnyHead
from edgesdk.heads.anchor_based import AnchorBased
from edgesdk.heads.anchor_free import AnchorFree

KINDS: dict[type[AnyHead], HeadKind] = {AnchorBased: AnchorBasedKind(), AnchorFree: AnchorFreeKind()}
"""In the order in which a graph is tried."""
