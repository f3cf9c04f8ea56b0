import cv2
import numpy as np
import pytest

from edgesdk.bundle.sign_off import SignOff
from edgesdk.evaluation.fingerprints import find_new_frames, fingerprints
from edgesdk.images import list_images
from edgesdk.synthetic import steel_strip
from tests.support import shared


def saved(folder, frames, suffix=".png", quality=75):
    folder.mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(
            str(folder / f"{index}{suffix}"), frame, [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
        )
    return [folder / f"{index}{suffix}" for index in range(len(frames))]


def stored(files):
    return SignOff(threshold_frames=tuple(fingerprints(files, None)))


def test_a_frame_is_known_after_it_is_renamed_and_saved_again(tmp_path):
    frames = [steel_strip(320, 160, seed=seed).image for seed in range(16)]
    known = stored(saved(tmp_path / "a", frames[:8]))
    copies = saved(tmp_path / "b", [cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR) for frame in frames[::-1]], ".jpg")
    assert find_new_frames(copies, known, None).tolist() == [True] * 8 + [False] * 8


def test_parts_that_differ_only_by_the_sensors_noise_are_told_apart(tmp_path):
    part, random = steel_strip(320, 160, defects=0).image, np.random.default_rng(0)
    files = saved(tmp_path / "a", [np.uint8((part + random.normal(0, 2, part.shape)).clip(0, 255)) for _ in range(60)])
    assert find_new_frames(files, stored(files[:30]), None).tolist() == [False] * 30 + [True] * 30


def test_of_copies_only_the_first_is_new(tmp_path):
    files = saved(tmp_path / "a", [steel_strip(64, 64, seed=seed, defects=0).image for seed in (0, 1, 0, 0)])
    assert find_new_frames(files, SignOff(), None).tolist() == [True, True, False, False]


def test_a_fingerprint_never_changes_since_bundles_store_it(tmp_path):
    (file,) = saved(tmp_path / "a", [np.uint8(np.arange(64 * 64).reshape(64, 64) * 7 % 251)])
    assert np.frombuffer(fingerprints([file], None)[0], "<i2")[:4].tolist() == [-124, 177, 14, -334]


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["bottle/train/good", "deeppcb/images/val", "neu-det/images/val"])
def test_real_parts_that_look_alike(folder, tmp_path):
    files = list_images(shared(folder))[:120]
    copies = saved(tmp_path / "a", [cv2.imread(str(file)) for file in files], ".jpg")
    assert find_new_frames(copies, stored(files[::2]), None).tolist() == [False, True] * 60
