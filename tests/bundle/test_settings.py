import inspect
import json

import msgspec
import pytest

from edgesdk import Detector, OptionError, configure
from edgesdk.bundle import read_bundle
from edgesdk.bundle.earlier_formats import brought_up_to_date
from edgesdk.bundle.settings import Settings
from edgesdk.cli import main
from tests.support import COLOURS, patch_frame, run_cli

FIELDS = set(Settings.__struct_fields__)


def test_every_setting_is_a_keyword_that_editors_see_and_an_option_of_each_command():
    assert inspect.signature(Detector).parameters.keys() >= FIELDS
    for name in ("convert", "configure", "predict", "eval", "serve"):
        assert {option.name for option in main.get_command(None, name).params} >= FIELDS


@pytest.mark.parametrize(
    ("given", "is_same"),
    [({"pixel_size": 0.1}, True), ({"conf": [0.25] * 3}, True), ({"bit_depth": 12}, False), ({"iou": 0.3}, False)],
)
def test_they_know_what_changes_the_results(given, is_same):
    manifest = read_bundle(COLOURS).manifest
    assert manifest.settings_with(given).finds_the_same_as(manifest.settings) == is_same


@pytest.mark.parametrize("option", [{"iou": 0.5}, {"agnostic": True}])
def test_an_option_of_nms_without_nms_is_an_error(tmp_path, option):
    configure(COLOURS, tmp_path / "none.edge", nms="none")
    for use in (Detector, lambda bundle, **given: configure(bundle, tmp_path / "m.edge", **given)):
        with pytest.raises(OptionError, match="no effect"):
            use(tmp_path / "none.edge", **option)
    with Detector(tmp_path / "none.edge") as detector, pytest.raises(OptionError, match="no effect"):
        detector.predict(patch_frame(), iou=0.5)
    Detector(tmp_path / "none.edge", nms="greedy", **option).close()


def test_the_documented_json_is_that_of_format_2_and_reads_back_as_the_same_settings(tmp_path):
    given = {
        "conf": {"red": 0.5},
        "max_det": 9,
        "tile": True,
        "tile_scale": 0.5,
        "roi": (1, 2, 30, 40),
        "bit_depth": 12,
    }
    stored = configure(COLOURS, tmp_path / "m.edge", pixel_size="0.1x0.2", iou=0.3, **given).settings
    printed = json.loads(run_cli("info", tmp_path / "m.edge", "--json").stdout)
    assert (printed["station"]["tiling"]["scale"], printed["rules"]["iou"]) == (0.5, 0.3)
    assert msgspec.convert(brought_up_to_date(printed)["settings"], Settings) == stored
