"""The kinds of detection head, one file each. `docs/extending.md` says how to add one."""

from edgesdk.heads.anchor_based import AnchorBased
from edgesdk.heads.anchor_free import AnchorFree

AnyHead = AnchorBased | AnchorFree
"""What a manifest may hold, told apart by its `kind`."""
