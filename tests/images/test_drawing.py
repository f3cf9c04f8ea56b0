import dataclasses
import itertools

import numpy as np
import pytest

from edgesdk.images import drawing
from tests.support import patch_frame


@pytest.fixture(params=["the system's fonts", "no fonts"])
def _fonts(request, monkeypatch):
    if request.param == "no fonts":
        monkeypatch.setattr(drawing, "_system_fonts", lambda size: [])
    drawing._name_ink.cache_clear()


@pytest.mark.usefixtures("_fonts")
@pytest.mark.parametrize("names", [("划痕", "凹坑"), ("รอย", "รูป"), ("шлак", "ямки")])
def test_classes_can_be_told_apart_in_any_script_without_their_colours(default_detector, names):
    frame = np.full_like(patch_frame(), 255)
    found = dataclasses.replace(default_detector.predict(patch_frame())[0], xyxy=np.array([[50, 50, 90, 90]], "f4"))
    renamed = [
        dataclasses.replace(found, class_id=np.array([number]), class_name=np.array([name]))
        for number, name in enumerate(names)
    ]
    for first, second in itertools.pairwise(each.draw(frame).max(axis=2) for each in renamed):
        assert (np.abs(first.astype(int) - second) > 60).any()
