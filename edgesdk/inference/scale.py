"""At what scale the network sees a frame. It finds defects only near the size, in its own pixels, that it knows."""

from edgesdk.bundle.manifest import Manifest, SizeRange
from edgesdk.errors import FrameError
from edgesdk.system.arrays import Size

SIZE_FACTOR = 2
# For a bundle that does not know the size of its frames.
MOST_SHRINKING, MOST_ENLARGING = 6, 7
# The sizes of one camera's frames may vary by this much.
_LITTLE, _SWAP_MARGIN = 1.1, 1.03


def allowed_long_sides(manifest: Manifest) -> tuple[float, float]:
    if manifest.frame_sizes is None:
        return manifest.geometry.imgsz / MOST_ENLARGING, manifest.geometry.imgsz * MOST_SHRINKING
    smallest, largest = manifest.frame_sizes
    return max(smallest) / SIZE_FACTOR, max(largest) * SIZE_FACTOR


def check_scale(size: Size, manifest: Manifest) -> None:
    shortest, longest = allowed_long_sides(manifest)
    if shortest <= max(size) <= longest:
        return
    known = f"an input of {manifest.geometry.imgsz} pixels"
    if manifest.frame_sizes:
        known = "frames of {}x{}".format(*manifest.frame_sizes[max(size) > longest])
    given = "{}x{}".format(*size)
    raise FrameError(
        f"This bundle was made for {known}. At the scale of a {given} frame it would miss defects, so the frame was "
        "not inspected. If the frame shows more or less of the part, use tiles: tile=True (--tile), with tile_scale. "
        f"If it shows the same view at another resolution, convert again with --frame {given}."
    )


def camera_bounds(sizes: SizeRange) -> tuple[tuple[float, float], tuple[float, float]]:
    """The least width and height of one camera's frames, and the greatest."""
    widths, heights = zip(*sizes, strict=True)
    least = min(widths) / _SWAP_MARGIN, min(heights) / _SWAP_MARGIN
    return least, (max(widths) * _SWAP_MARGIN, max(heights) * _SWAP_MARGIN)


def check_not_swapped(size: Size, manifest: Manifest) -> None:
    """Raw pixels that are read with the wrong width look like a good frame in every other figure."""
    if manifest.camera_sizes is None:
        return
    least, greatest = camera_bounds(manifest.camera_sizes)

    def is_known(width: int, height: int) -> bool:
        return least[0] <= width <= greatest[0] and least[1] <= height <= greatest[1]

    if is_known(*size[::-1]) and not is_known(*size):
        raise FrameError(
            "This frame is {0}x{1}, and the bundle was made for {1}x{0}, so it was not inspected. Check that the width "
            "and the height are not swapped. If the camera was turned, convert again with --frame {0}x{1}, or with a "
            "square --frame for frames of any shape.".format(*size)
        )


def long_sides_like(data: SizeRange) -> tuple[float, float]:
    return max(data[0]) / _LITTLE, max(data[1]) * _LITTLE


def crop_like(region: Size, data: SizeRange) -> Size:
    """For frames of the conversion that were crops: the region, if it is of their size, or else the nearest."""
    if max(region) < max(data[0]):
        return data[0]
    return data[1] if max(region) > max(data[1]) else region


def seen_like(frame: Size, region: Size, data: SizeRange | None) -> Size:
    """The size of a frame that the network, seeing all of it, sees at the scale that is right for this region."""
    if data is None:
        return frame
    shortest, longest = long_sides_like(data)
    return frame if shortest <= max(frame) <= longest else crop_like(region, data)
