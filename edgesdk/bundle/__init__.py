"""The bundle: the one file that a conversion writes and a device runs. `docs/bundle.md` describes the format."""

from edgesdk.bundle.archive import Bundle, read_bundle, write_bundle

__all__ = ["Bundle", "read_bundle", "write_bundle"]
