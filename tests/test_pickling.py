import pickle
import shutil

import pytest

from edgesdk import BundleError, Detector
from edgesdk.bundle import read_bundle, write_bundle
from tests.support import COLOURS, patch_frame


def test_a_detector_pickles_as_a_path_and_options(tmp_path, monkeypatch):
    monkeypatch.chdir(COLOURS.parent)
    with Detector(COLOURS.name, conf={"red": 1}, tile=True, roi=(8, 8, 250, 190)) as detector:
        pickled, expected = pickle.dumps(detector), detector.predict(patch_frame())
    monkeypatch.chdir(tmp_path)
    assert len(pickled) < 1000
    with pickle.loads(pickled) as copy:
        assert copy.predict(patch_frame()) == expected
    assert set(expected.class_name) == {"green", "blue"}


def test_another_bundle_at_that_path_is_refused(tmp_path):
    with Detector(shutil.copy(COLOURS, tmp_path)) as detector:
        pickled = pickle.dumps(detector)
    write_bundle(read_bundle(COLOURS).with_manifest(names=("a", "b", "c")), tmp_path / COLOURS.name)
    with pytest.raises(BundleError, match="pickled with"):
        pickle.loads(pickled)


def test_a_bundle_in_memory_travels_whole():
    with Detector(read_bundle(COLOURS)) as detector, pickle.loads(pickle.dumps(detector)) as copy:
        assert copy.predict(patch_frame()) == detector.predict(patch_frame())
