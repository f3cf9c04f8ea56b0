"""The kinds of detection head, one file each. `docs/extending.md` says how to add one."""

from edgesdk.heads.anchor_based import AnchorBased
from edgesdk.heads.anchor_free import AnchorFree
from edgesdk.heads.maps import MapHead
from edgesdk.heads.oriented import Oriented
from edgesdk.heads.rows import Rows
from edgesdk.heads.segmenting import AnchorBasedMasks, AnchorFreeMasks
from edgesdk.heads.yolox import Yolox

AnyHead = AnchorBased | AnchorFree | Yolox | Rows | AnchorFreeMasks | AnchorBasedMasks | Oriented | MapHead
"""What a manifest may hold, told apart by its `kind`."""
