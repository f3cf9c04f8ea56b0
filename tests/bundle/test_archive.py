import json
import zipfile

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgesdk import BundleError, demo
from edgesdk.bundle import read_bundle, write_bundle
from tests.support import COLOURS


def rezipped(path, change, original=COLOURS):
    with zipfile.ZipFile(original) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def edit_manifest(**changes):
    return lambda members: members.update({"manifest.json": json.dumps(json.loads(members["manifest.json"]) | changes)})


def test_a_bundle_survives_writing_and_rezipping(tmp_path):
    bundle = read_bundle(COLOURS)
    write_bundle(bundle, tmp_path / "new" / "copy.edge")
    assert read_bundle(tmp_path / "new" / "copy.edge") == bundle.with_manifest(format_version=3)
    assert read_bundle(rezipped(tmp_path / "deflated.edge", lambda members: None)) == bundle
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["copy.edge"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (edit_manifest(names=["green", "red", "blue"]), "manifest.json does not match"),
        (edit_manifest(format_version=99, names=None), "format 99.*Upgrade"),
        (lambda members: members.update({"graphs/detector.fp32.onnx": b"other"}), "detector.fp32.onnx does not match"),
        (lambda members: members.pop("graphs/detector.fp32.onnx"), "detector.fp32.onnx"),
        (lambda members: members.pop("manifest.json"), "not a bundle"),
        (lambda members: members.update({"manifest.json": b"[" * 100_000}), "damaged"),
        (lambda members: members.update({"graphs/detector.fp32.onnx": bytes(50_000_000)}), "unpacks to.*limit"),
    ],
)
def test_an_altered_bundle_is_named(tmp_path, change, words):
    with pytest.raises(BundleError, match=words):
        read_bundle(rezipped(tmp_path / "altered.edge", change))


def test_a_manifest_that_contradicts_its_graph_is_refused(tmp_path):
    bundle = read_bundle(COLOURS)
    replace, manifest = msgspec.structs.replace, bundle.manifest
    for change in (
        {"names": ("one",)},
        {"head": replace(manifest.head, bins=16)},
        {"geometry": replace(manifest.geometry, width=256)},
        {"graphs": ()},
    ):
        write_bundle(bundle.with_manifest(**change), tmp_path / "odd.edge")
        with pytest.raises(BundleError):
            read_bundle(tmp_path / "odd.edge")


def test_each_weight_is_stored_once_and_checked_on_load(tmp_path):
    bundle, path = read_bundle(demo.BUNDLE), tmp_path / "shared.edge"
    write_bundle(bundle, path)
    assert dict(read_bundle(path).files) == dict(bundle.files)
    graphs = [len(content) for name, content in bundle.files.items() if name.endswith(".onnx")]
    with zipfile.ZipFile(path) as archive:
        weights = [member for member in archive.infolist() if member.filename.startswith("weights/")]
    assert 0.7 * max(graphs) < sum(member.file_size for member in weights) < max(graphs) < 0.7 * sum(graphs)
    with pytest.raises(BundleError, match=r"weights/.* does not match"):
        read_bundle(
            rezipped(tmp_path / "altered.edge", lambda members: members.update({weights[0].filename: b"0"}), path)
        )


def test_what_is_no_bundle_is_named(tmp_path):
    for path, words in ((tmp_path / "absent.edge", "Cannot open"), (tmp_path, "Cannot open"), ("best.pt", "convert")):
        with pytest.raises(BundleError, match=words):
            read_bundle(path)


ORIGINAL = COLOURS.read_bytes()
# Zip's own structure is at the end, and deserves most of the blows.
offsets = st.integers(0, len(ORIGINAL) - 1) | st.integers(len(ORIGINAL) - 600, len(ORIGINAL) - 1)


@settings(max_examples=500)
@given(st.lists(st.tuples(offsets, st.integers(0, 255)), max_size=4), st.none() | offsets)
def test_a_damaged_bundle_is_refused_or_unharmed(tmp_path, blows, cut):
    content = bytearray(ORIGINAL)
    for offset, value in blows:
        content[offset] = value
    (tmp_path / "damaged.edge").write_bytes(content[:cut])
    try:
        bundle = read_bundle(tmp_path / "damaged.edge")
    except BundleError:
        return
    assert bundle == read_bundle(COLOURS)
