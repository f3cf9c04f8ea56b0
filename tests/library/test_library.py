"""The C library gives the boxes and the refusals of `predict`, to the bit."""

import ctypes
import re

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import edgesdk
from edgesdk import Detector, ExposureError, FrameError, OptionError, demo
from edgesdk.bundle import read_bundle
from edgesdk.heads.maps import MapHead
from edgesdk.images import list_images, read_image
from edgesdk.inference.nms import NMS_KINDS
from edgesdk.runtimes.native.program import ARCHITECTURES
from edgesdk.synthetic import steel_strip
from tests.bundle import test_format1, test_format2, test_format3
from tests.library.bindings import CDetector, Refusal, assert_equal
from tests.library.support import built, exported, sparse_bundle
from tests.support import COLOURS, ROOT, patch_frame, plain_frame, run_cli, shared

_engine = pytest.importorskip("edgesdk._engine")
HEADER = (ROOT / "edgesdk/csrc/library/include/edgesdk.h").read_text()
STATUS = {name: int(number) for name, number in re.findall(r"EDGESDK_(\w+) = (\d+)", HEADER)}
ZONES = {"zone": "9,9,120,20,110,90,60,50,20,90", "ignore_zone": "0,0,60,0,60,40,0,40"}


@pytest.fixture(scope="module")
def model():
    return exported(read_bundle(COLOURS))


@pytest.fixture
def opened(model):
    with CDetector(built(), model) as detector:
        yield detector


def compare(bundle, frames, file=None, **options):
    """Returns how many boxes there were."""
    count, file = 0, file or exported(bundle, options.get("precision"))
    with Detector(bundle, backend="native", **options) as python, CDetector(built(), file) as library:
        for frame in frames:
            try:
                found = python.predict(frame)
            except FrameError as error:
                status = "BAD_EXPOSURE" if isinstance(error, ExposureError) else "BAD_FRAME"
                assert refusal(status, library.predict, frame) == str(error)  # noqa: PT017
            else:
                assert_equal(library.predict(frame), found)
                count += len(found)
    return count


def refusal(status, function, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        function(*arguments, **options)
    assert caught.value.status == STATUS[status], caught.value
    return str(caught.value)


def test_the_tables_in_python_are_those_of_the_c():
    known = {isa for isas in ARCHITECTURES.values() for isa in isas}
    assert set(_engine.instruction_sets()[1:]) <= known
    assert f'EDGESDK_VERSION "{edgesdk.__version__}"' in HEADER
    names = re.search(r"enum Status\s*{(.*?)}", (ROOT / "edgesdk/csrc/library/EdgeSdk.cs").read_text(), re.S)[1]
    assert re.findall(r"\w+", names.upper()) == [name.replace("_", "") for name in sorted(STATUS, key=STATUS.get)]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_one_file_runs_on_every_instruction_set(monkeypatch, precision):
    bundle, frames = read_bundle(demo.BUNDLE), [steel_strip(640, 320, seed=seed, defects=3).image for seed in range(3)]
    file = exported(bundle, precision)
    for name, *_ in _engine.instruction_sets()[1:]:
        monkeypatch.setenv("EDGESDK_NATIVE_LEVEL", name)
        assert compare(bundle, frames, file, precision=precision) > 5
        with CDetector(built(), file, threads=1) as detector:
            info = detector.info
            assert (info.instruction_set.decode(), info.precision.decode(), info.threads) == (name, precision, 1)
            assert (info.bundle_id.decode(), info.max_boxes) == (bundle.id, bundle.manifest.rules.max_det)
            assert tuple(name.decode() for name in info.class_names[: info.class_count]) == bundle.manifest.names


@pytest.mark.parametrize("oriented", [False, True])
def test_the_sparse_head_with_any_settings(oriented):
    frame, counts = read_image(test_format1.FRAME), []

    @settings(max_examples=12)
    @example(0.01, "none", 10**12, "all", {}, "fp32")
    @example(0.01, "none", 3, (6, 10, 120, 90), ZONES, "int8")
    @given(
        st.sampled_from([0.15, 0.01, 0.2, 0.25]),
        st.sampled_from([kind for kind in NMS_KINDS if not (oriented and kind == "merge")]),
        st.sampled_from([10**12, 3]),
        st.sampled_from(["all", (6, 10, 120, 90)]),
        st.sampled_from([{}, ZONES, {"min_size": 14, "pixel_size": (0.2, 0.3)}]),
        st.sampled_from(["fp32", "int8"]),
    )
    def check(conf, nms, max_det, roi, rules, precision):
        bundle = sparse_bundle(oriented).with_settings(conf=conf, nms=nms, max_det=max_det, roi=roi, **rules)
        counts.append(compare(bundle, [frame, frame[::-1], frame // 30], precision=precision))

    check()
    assert sum(counts) > 100


def test_earlier_bundles_and_the_frames_that_they_refuse():
    frame = patch_frame()
    odd = [cv2.GaussianBlur(frame, (0, 0), 8), frame.reshape(256, 192, 3), frame[:99], patch_frame(size=(900, 700))]
    assert compare(read_bundle(test_format3.BUNDLE), [frame, *odd])
    assert compare(read_bundle(test_format2.BUNDLE), [frame, frame * 0])
    assert not compare(read_bundle(COLOURS).with_settings(zone="900,0,999,0,999,99"), [frame])


def test_every_form_of_a_frame_gives_the_same_boxes(opened):
    frame = patch_frame()
    expected, padded = opened.predict(frame), np.zeros((192, 256 * 6 + 3), np.uint8)
    deep = np.ndarray(frame.shape, np.uint16, padded, 1, (padded.strides[0], 6, 2))  # unaligned, with an odd stride
    deep[...] = frame.astype(np.uint16) << 4
    forms = [
        (frame[..., ::-1].copy(), {"is_rgb": 1}),
        (np.dstack([frame, frame[..., 0]]), {}),
        (frame[::-1].copy()[::-1], {}),
        (deep, {"bit_depth": 12}),
    ]
    assert len(expected) >= 3
    for pixels, fields in forms:
        np.testing.assert_array_equal(opened.predict(pixels, **fields), expected)
    assert "beyond its bit_depth of 10" in refusal("BAD_FRAME", opened.predict, deep, bit_depth=10)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"pixels": None}, "null"),
        ({"width": 0}, "empty"),
        ({"height": -1}, "empty"),
        ({"width": 2**31 - 1}, "limit"),
        ({"channels": 2}, "2 channels"),
        ({"bit_depth": 0}, "bit_depth"),
        ({"bit_depth": 16}, "stride"),
        ({"stride": 256}, "stride"),
        ({"stride": -(2**63)}, "stride"),
    ],
)
def test_a_bad_frame_is_named(opened, fields, words):
    assert words in refusal("BAD_FRAME", opened.predict, patch_frame(), **fields)
    assert len(opened.predict(patch_frame()))


def test_a_result_that_does_not_fit_is_a_status(opened):
    count = len(opened.predict(patch_frame()))
    assert len(opened.predict(patch_frame(), capacity=count)) == count
    assert f"has {count} defects" in refusal("TOO_MANY_BOXES", opened.predict, patch_frame(), capacity=count - 1)
    assert not len(opened.predict(plain_frame(), capacity=0))


def test_null_is_a_status(model):
    library, count = ctypes.CDLL(str(built())), ctypes.c_int()
    statuses = library.edgesdk_open(None, 0, None), library.edgesdk_predict(None, None, None, 0, ctypes.byref(count))
    assert (*statuses, count.value) == (STATUS["BAD_ARGUMENT"], STATUS["BAD_ARGUMENT"], -1)
    assert "threads" in refusal("BAD_ARGUMENT", CDetector, built(), model, -1)
    library.edgesdk_close(None)


def test_a_file_that_cannot_serve_is_refused_by_name(model, tmp_path, monkeypatch):
    def reason(status, file):
        return refusal(status, CDetector, built(), file)

    assert "No such file" in reason("BAD_FILE", tmp_path / "missing")
    assert "directory" in reason("BAD_FILE", tmp_path)
    assert "--to native" in reason("BAD_FILE", COLOURS)
    assert "edgesdk 9.9.9" in reason("WRONG_VERSION", model[:8] + b"9.9.9".ljust(20, b"\0") + model[28:])
    (other,) = (arch for arch in ARCHITECTURES if arch not in built().parent.name)
    assert f"is for {other}" in reason("WRONG_PROCESSOR", exported(read_bundle(COLOURS), arch=other))
    for place in range(32, len(model), 1009):
        assert "damaged" in reason("BAD_FILE", model[:place] + bytes([model[place] ^ 16]) + model[place + 1 :])
        reason("BAD_FILE", model[:place])
    monkeypatch.setenv("EDGESDK_NATIVE_LEVEL", "mmx")
    assert "mmx" in reason("WRONG_PROCESSOR", model)


def test_wrong_weights_fail_the_probe_also_those_for_grey_frames(monkeypatch):
    from edgesdk.runtimes.native import lowering

    bundle, honest = read_bundle(demo.BUNDLE), lowering.stem_panels
    Detector(bundle, backend="native", precision="fp32").close()  # for the export to find in the cache
    for rows in (slice(0, 9), slice(-9, None)):

        def spoilt(*given, rows=rows):
            panels = honest(*given).copy()
            panels[..., rows, :] *= 1.1
            return panels

        monkeypatch.setattr(lowering, "stem_panels", spoilt)
        assert "off by" in refusal("SELF_CHECK_FAILED", CDetector, built(), exported(bundle, "fp32"))


def test_nan_in_the_network_is_a_status():
    onnx, bundle = pytest.importorskip("onnx"), read_bundle(COLOURS)
    graph, scores = bundle.graph("detector", "fp32", "native"), bundle.manifest.head.levels[0].scores
    model = onnx.load_from_string(bytes(bundle.files[graph.model_file]))
    (last,) = (node for node in model.graph.node if scores in node.output)
    last.output[0] = "s"
    # The root of a logit's negative is NaN where there is a defect, and the probe has none.
    steps = (
        ("Sub", "s s", "zero"),
        ("Sub", "zero s", "t"),
        ("Sqrt", "t", "u"),
        ("Mul", "u zero", "v"),
        ("Add", "v s", scores),
    )
    model.graph.node.extend(onnx.helper.make_node(kind, inputs.split(), [output]) for kind, inputs, output in steps)
    bundle = bundle.with_files({graph.model_file: model.SerializeToString()})
    with CDetector(built(), exported(bundle)) as detector:
        assert "NaN" in refusal("INFERENCE_FAILED", detector.predict, patch_frame())
        assert not len(detector.predict(plain_frame()))


def test_the_command_writes_it_and_can_leave_out_the_exposure_check(tmp_path):
    pytest.importorskip("onnx")
    run_cli("export", COLOURS, "--to", "native", "-o", tmp_path / "größe")
    run_cli("export", COLOURS, "--to", "native", "--no-check-exposure", "-o", tmp_path / "blind.native")
    with (
        CDetector(built(), tmp_path / "größe/colours.native") as usual,
        CDetector(built(), tmp_path / "blind.native") as blind,
    ):
        assert "too dark" in refusal("BAD_EXPOSURE", usual.predict, plain_frame() * 0)
        assert not len(blind.predict(plain_frame() * 0))
    assert (
        "--to native"
        in run_cli("export", COLOURS, "--to", "onnx", "--arch", "aarch64", "-o", tmp_path, status=1).stderr
    )


def test_what_it_cannot_hold_is_refused_by_name():
    from tests.heads.random_heads import HEADS

    plain = read_bundle(COLOURS)
    for words, bundle in {
        "tiles": plain.with_settings(tile=True),
        "a second stage": read_bundle(test_format1.BUNDLE),
        "masks": plain.with_manifest(head=HEADS["masks"]),
        "'map'": plain.with_manifest(head=MapHead(3, 8, 8)),
    }.items():
        with pytest.raises(OptionError, match=f"{words}.*edgesdk serve"):
            exported(bundle)
    with pytest.raises(OptionError, match="no int8 graph"):
        exported(plain, "int8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("checkpoint", "frames"), [("yolo11n-obb-magnetic-tile.pt", "magnetic-tile"), ("deimv2-atto.onnx", "coco")]
)
def test_a_real_model_on_its_validation_set(tmp_path, checkpoint, frames):
    pytest.importorskip("ultralytics")
    names = shared("coco/data.yaml") if frames == "coco" else None
    edgesdk.convert(shared(f"models/{checkpoint}"), tmp_path / "m.edge", names=names)
    assert compare(read_bundle(tmp_path / "m.edge"), map(read_image, list_images(shared(f"{frames}/images/val")))) > 40
