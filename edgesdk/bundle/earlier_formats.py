"""Reading the manifests of earlier formats."""

from msgspec.structs import replace

from edgesdk.bundle.manifest import Manifest


def brought_up_to_date(manifest: Manifest) -> Manifest:
    """Before format 3, one range held both the sizes of --data and that of --frame."""
    if manifest.format_version >= 3 or manifest.frame_sizes is None:
        return manifest
    smallest, largest = data = manifest.frame_sizes
    # Frames of mixed sizes give a square input. So these were crops, and the large one was the camera's.
    if max(largest) > 2 * max(smallest) and manifest.geometry.width != manifest.geometry.height:
        data = smallest, smallest
    return replace(
        manifest,
        data_sizes=data if manifest.exposure else None,
        camera_sizes=manifest.frame_sizes if smallest == largest else None,
    )
