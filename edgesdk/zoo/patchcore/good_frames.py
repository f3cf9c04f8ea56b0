"""Finding the good frames in --data, and refusing a folder that would teach the wrong thing."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgesdk.datasets.discovery import list_frames, load_if_labelled
from edgesdk.datasets.mask_images import looks_like_mask
from edgesdk.errors import DatasetError
from edgesdk.evaluation.fingerprints import fingerprints
from edgesdk.images import list_images
from edgesdk.images.frame import as_frame
from edgesdk.system.arrays import Floats, Size
from edgesdk.system.concurrency import ordered_map

logger = logging.getLogger(__name__)

LEAST_FRAMES, MOST_FRAMES = 20, 5000
_READERS = 2
_ONE_SIZE = 1.1
# The gap between two groups of frames, over the spread within them. A few odd frames lie apart more often by chance.
_GAP, _GAP_TO_A_FEW = 0.6, 1.25
_OR_MIXED = "If that is meant, pass --mixed."


def good_frames(data: Path, bit_depth: int | None, mixed: bool) -> tuple[dict[bytes, Path], Size]:
    """The frames by their fingerprints, and their usual size."""
    labelled = load_if_labelled(data, "train")
    files = [sample.image for sample in labelled.samples if not sample.is_bad] if labelled else list_frames(data)
    if labelled:
        every = [each.image for each in labelled.samples] if labelled.split or data.is_file() else list_images(data)
        if others := sorted(set(every) - set(files)):
            logger.warning("Leaving out %d images that are masks or bad parts, such as %s.", len(others), others[0])
    if len(files) > MOST_FRAMES:
        logger.info("Taking %d of the %d frames, evenly spread.", MOST_FRAMES, len(files))
        files = [files[index * len(files) // MOST_FRAMES] for index in range(MOST_FRAMES)]
    logger.info("Checking %d frames.", len(files))
    # A copy of a frame that it learnt from would set the threshold too low.
    frames = dict(zip(fingerprints(files, bit_depth), files, strict=True))
    if len(frames) < len(files):
        logger.warning("Leaving out %d frames that repeat another one.", len(files) - len(frames))
    files = list(frames.values())
    if not mixed:
        _check_no_masks(files)
    if len(frames) < LEAST_FRAMES:
        raise DatasetError(
            f"Too few frames: {data} holds {len(frames)} different good ones, and learning needs at least "
            f"{LEAST_FRAMES}. With 200, the threshold rejects about 2% of good parts."
        )
    sizes = list(ordered_map(lambda file: as_frame(file, bit_depth=bit_depth).size, files, _READERS))
    usual = Counter(sizes).most_common(1)[0][0] if not mixed else tuple(np.median(sizes, axis=0).astype(int).tolist())
    is_other = np.abs(np.log(np.divide(sizes, usual))).max(axis=1) > np.log(_ONE_SIZE)
    if is_other.any() and not mixed:
        odd = int(is_other.argmax())
        raise DatasetError(
            "The frames have mixed sizes: {} of {} are not about {}x{}, such as {}, which is {}x{}. ".format(
                is_other.sum(), len(files), *usual, files[odd], *sizes[odd]
            )
            + f"All would be stretched to one size, so give the frames of one camera. {_OR_MIXED}"
        )
    return frames, usual


def _check_no_masks(files: Sequence[Path]) -> None:
    """Frames that are all black and white may be silhouettes."""
    masks = [
        file for file, is_mask in zip(files, ordered_map(looks_like_mask, files, _READERS), strict=True) if is_mask
    ]
    if masks and (len(masks) < len(files) or "mask" in masks[0].name.lower()):
        raise DatasetError(
            f"{len(masks)} of the {len(files)} images look like masks or blank frames, such as {masks[0]}. Give a "
            f"folder that holds only photographs of good parts. {_OR_MIXED}"
        )


def check_one_product(files: Sequence[Path], looks: Floats) -> None:
    """`looks` has a row for each frame. Two products are two groups with a wide gap between them."""
    centred = looks - looks.mean(axis=0)
    along = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
    order = np.argsort(along)
    gaps = np.diff(along[order])[1:-1]  # a single odd frame is named later
    small, large = sorted(np.split(order, [gaps.argmax() + 2]), key=len)
    spread = np.sqrt(sum(looks[group].var(axis=0).sum() * len(group) for group in (small, large)) / len(looks))
    if gaps.max() > spread * (_GAP if 4 * len(small) >= len(looks) else _GAP_TO_A_FEW):
        raise DatasetError(
            f"The frames seem to show mixed products or views: {len(small)}, such as {files[small.min()]}, look unlike "
            f"the other {len(large)}, such as {files[large.min()]}. One model would pass either in the other's place, "
            f"so train one for each. {_OR_MIXED}"
        )
