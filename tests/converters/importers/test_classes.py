"""Which column of scores is which class, and what labels say about a conversion."""

import re
import shlex
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgesdk
from edgesdk import ConversionError, Detector, OptionError, VerificationError
from edgesdk.bundle import read_bundle
from edgesdk.bundle.manifest import PixelFormat
from edgesdk.datasets import LabelledSet, load_labelled_set
from edgesdk.evaluation import evaluate_detector
from edgesdk.images import list_images, write_image
from tests.support import COLOURS, patch_frame, run_cli, shared

onnx = pytest.importorskip("onnx")

from edgesdk.bundle.findings import Findings  # noqa: E402
from edgesdk.converters.verify.labels import _other_inputs, check_accuracy  # noqa: E402
from edgesdk.converters.verify.naming import Evidence, columns_in_order, fitting_order  # noqa: E402
from tests.colour_model import NAMES, colour_model  # noqa: E402

FACES = {"layout": "xyxy,normalized,scores", "resize": "stretch", "mean": [0.498] * 3, "std": [0.502] * 3}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "colours.onnx"
    onnx.save(colour_model(metadata=False), path)
    return path


def write_set(folder, names=NAMES, too_small=False):
    """Labelled with what the colour bundle finds. A name that is None has no labels."""
    used = [name for name in names if name]
    (folder / "labels" / "val").mkdir(parents=True)
    (folder / "data.yaml").write_text(f"val: images/val\nnames: {used}")
    with Detector(COLOURS) as detector:
        for seed in range(4):
            write_image(folder / "images" / "val" / f"{seed}.png", frame := patch_frame(seed))
            found, lines = detector.predict(frame), []
            for box, class_id in zip(found.xyxy / (256, 192, 256, 192), found.class_id, strict=True):
                if names[class_id]:
                    x, y = (box[:2] + box[2:]) / 2
                    width, height = (box[2:] - box[:2]) * (0.2 if too_small else 1)
                    lines.append(f"{used.index(names[class_id])} {x} {y} {width} {height}\n")
            (folder / "labels" / "val" / f"{seed}.txt").write_text("".join(lines))
    return folder


def assert_only(bundle, names):
    """The colour bundle's boxes of these classes, with ids in this order."""
    with Detector(bundle) as ours, Detector(COLOURS) as every:
        found, expected = ours.predict(patch_frame()), every.predict(patch_frame())
        assert list(ours.names) == names
    expected = expected[np.isin(expected.class_name, names)]
    assert found.class_id.tolist() == [names.index(name) for name in expected.class_name]
    assert set(found.class_name) == set(names)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.01)


@pytest.mark.parametrize("layout", [(), ("--layout", "cxcywh,scores", "--iou", "0.7")])
@pytest.mark.parametrize("names", ["_,green,blue", "red,_,blue", "_, green, _"])
def test_a_column_of_no_class_in_any_place(tmp_path, model, names, layout):
    run_cli("convert", model, "-o", tmp_path / "m.edge", "--names", names, *layout)
    assert_only(tmp_path / "m.edge", re.findall("[a-z]+", names))


@pytest.mark.parametrize(
    ("file", "content"), [("n.txt", "_\r\ngreen\r\n_\r\n"), ("n.yaml", "names:\n  0: _\n  1: green\n  2: _")]
)
def test_in_a_file_of_names(tmp_path, model, file, content):
    (tmp_path / file).write_text(content)
    edgesdk.convert(model, tmp_path / "m.edge", names=tmp_path / file)
    assert_only(tmp_path / "m.edge", ["green"])


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["green", "blue"], r"--names _,green,blue\s+--names green,blue,_"),
        (["_", "_", "_"], "no class"),
        ([None, "green", "blue"], "write _"),
        (None, "_ for a column"),
    ],
)
def test_no_column_is_guessed(tmp_path, model, names, words):
    with pytest.raises(OptionError, match=words):
        edgesdk.convert(model, tmp_path / "m.edge", names=names)


def test_labels_show_the_columns(tmp_path, model):
    data = write_set(tmp_path / "set", ("red", None, "blue"))
    report = edgesdk.convert(model, tmp_path / "m.edge", names="red,blue", data=data)
    assert any(note.endswith("--names red,_,blue") for note in report.notes)
    assert report.accuracy.recall == 1
    assert_only(tmp_path / "m.edge", ["red", "blue"])
    with pytest.raises(OptionError, match="another order: --names red,_,blue"):
        edgesdk.convert(model, tmp_path / "m.edge", names="blue,red", data=data)
    with pytest.raises(VerificationError, match=r"'blue', the bundle drops it.*--names _,_,blue"):
        edgesdk.convert(model, tmp_path / "m.edge", names="_,blue,_", data=data)


@pytest.mark.parametrize("names", ["green,blue,red", "red,blue,green"])
def test_misnamed_boxes_give_the_order_that_fits(tmp_path, model, names):
    data, page = write_set(tmp_path / "set"), tmp_path / "page.html"
    arguments = ("convert", model, "-o", tmp_path / "m.edge", "--data", data, "--report", page)
    message = run_cli(*arguments, "--names", names, status=1).stderr
    assert re.search(r"misnames.*--names red,green,blue\s.*--insist", message, re.DOTALL)
    assert not (tmp_path / "m.edge").exists()
    assert "Passed" not in page.read_text()


def test_a_bundle_that_finds_next_to_nothing_is_written_only_if_the_user_insists(tmp_path, model):
    options = {"names": NAMES, "data": write_set(tmp_path / "set", too_small=True)}
    with pytest.raises(VerificationError, match="finds only 0%"):
        edgesdk.convert(model, tmp_path / "m.edge", **options)
    assert not (tmp_path / "m.edge").exists()
    report = edgesdk.convert(model, tmp_path / "m.edge", insist=True, report=tmp_path / "page.html", **options)
    assert "Passed" not in (tmp_path / "page.html").read_text()
    assert any("only because of --insist" in note for note in report.notes)


@pytest.mark.parametrize("has_classes", [True, False])
def test_labels_without_the_models_classes_are_compared_by_place(tmp_path, has_classes):
    def check(folder, **options):
        labelled = load_labelled_set(write_set(tmp_path / folder, ("a", "b", "c"), **options))
        labelled = LabelledSet(labelled.names, labelled.samples, has_classes=has_classes)
        return check_accuracy(read_bundle(COLOURS), labelled, False, Findings())

    accuracy = check("right")
    assert accuracy is None if has_classes else accuracy.recall == 1
    with pytest.raises(VerificationError, match="finds only 0%"):
        check("wrong", too_small=True)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_labels_never_put_a_class_in_a_wrong_column(data):
    columns = data.draw(st.integers(2, 7))
    truth = data.draw(st.permutations(range(columns)))[: data.draw(st.integers(1, columns))]
    seen = [at for at in range(len(truth)) if data.draw(st.booleans())]

    def evidence(places):
        hits = np.zeros((len(places), columns))
        hits[seen, [places[at] for at in seen]] = 10
        return Evidence(hits, hits / 10)

    decided = columns_in_order(evidence(sorted(truth)))
    assert decided == sorted(truth) or (decided is None and len(seen) < len(truth))
    order = fitting_order(evidence(truth), range(len(truth)))
    assert len(set(order)) == len(truth)
    assert all(order[at] == truth[at] for at in seen)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nms": "none", "iou": 0.5}, "--iou .*have no effect.*--nms"),
        ({"nms": "none", "agnostic": True}, "--agnostic have no effect"),
        ({"nms": "soft-gaussian", "iou": 0.5}, "--iou has no effect"),
        ({"source": "."}, "--source has no effect"),
        ({"replace": "hook.py"}, "--replace has no effect"),
        ({"max_drop": 0.05}, "no effect without --precision int8"),
        ({"time_limit": 5}, "no effect without --precision int8"),
        ({"insist": True}, "--insist has no effect"),
        ({"layout": "cxcywh,logits"}, "already run from 0 to 1"),
        ({"layout": "cxcywh,normalized,scores"}, "Take normalized out"),
    ],
)
def test_options_that_have_no_effect_or_contradict_the_model(tmp_path, model, options, words):
    with pytest.raises(OptionError, match=words):
        edgesdk.convert(model, tmp_path / "m.edge", names=NAMES, **options)


def test_antialiasing_is_among_the_other_inputs():
    geometry = read_bundle(COLOURS).manifest.geometry
    assert [other.antialias for other, _ in _other_inputs(geometry, PixelFormat())].count(True) == 1


def test_with_tiles_agnostic_joins_pieces_even_without_nms(tmp_path, model):
    options = {"names": NAMES, "nms": "none", "agnostic": True, "tile": True}
    assert edgesdk.convert(model, tmp_path / "m.edge", **options).manifest.rules.agnostic


@pytest.mark.parametrize("sides", [(1, 96, 128, 3), ("batch", 96, 128, 3)])
def test_an_input_with_its_channels_last(tmp_path, sides):
    model = colour_model()
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("nhwc", onnx.TensorProto.FLOAT, sides))
    model.graph.node.insert(0, onnx.helper.make_node("Transpose", ["nhwc"], ["images"], perm=[0, 3, 1, 2]))
    onnx.save(model, tmp_path / "m.onnx")
    edgesdk.convert(tmp_path / "m.onnx", tmp_path / "m.edge")
    assert_only(tmp_path / "m.edge", list(NAMES))
    assert b"Transpose" not in read_bundle(tmp_path / "m.edge").files["graphs/detector.fp32.onnx"]


@pytest.mark.slow
def test_an_rf_detr_whose_spare_column_is_first(tmp_path):
    model, bundle = shared("models/odd/rf-detr-spare-first.onnx"), tmp_path / "m.edge"
    with pytest.raises(OptionError, match=r"RF-DETR has a spare column(.|\n)*--names _,person"):
        edgesdk.convert(model, bundle, names="person")
    edgesdk.convert(model, bundle, names="_,person")
    with Detector(bundle, backend="onnxruntime") as detector:
        found = [detector.predict(file) for file in list_images(shared("coco/images/val"))[:16]]
    assert {name for each in found for name in each.class_name} == {"person"}


@pytest.mark.slow
def test_spare_columns_of_a_detr_that_picks_its_best_pairs(tmp_path):
    model, names = shared("models/deimv2-atto.onnx"), load_labelled_set(shared("coco")).names
    with pytest.raises(OptionError, match=r"RT-DETR, D-FINE(.|\n)*--names '_,bicycle"):
        edgesdk.convert(model, tmp_path / "m.edge", names=names[1:])
    (tmp_path / "frames").mkdir()
    shutil.copy(list_images(shared("coco/images/val"))[0], tmp_path / "frames")
    report = edgesdk.convert(model, tmp_path / "m.edge", names=["_", *names[1:]], data=tmp_path / "frames", conf=0.05)
    assert report.manifest.names == tuple(names[1:])
    assert all(check.detections for check in report.verification)


@pytest.mark.slow
def test_a_background_is_never_a_class(tmp_path):
    model, bundle = shared("models/odd/background-first.onnx"), tmp_path / "m.edge"
    for names in ("BACKGROUND,face", "face,_"):
        with pytest.raises(OptionError, match=r"it is the background.*--names _,face"):
            edgesdk.convert(model, bundle, names=names, **FACES)
    edgesdk.convert(model, bundle, names="_,face", conf=0.7, **FACES)
    with Detector(bundle, backend="onnxruntime") as detector:
        counts = [len(detector.predict(file)) for file in list_images(shared("coco/images/val"))]
    assert min(counts) == 0 < max(counts) < detector.rules.max_det


@pytest.mark.slow
def test_nanodet_converts_by_the_advice_of_its_refusal(tmp_path):
    coco, model = shared("coco"), shared("models/odd/nanodet.onnx")
    with pytest.raises(ConversionError, match="--family nanodet") as refusal:
        edgesdk.convert(model, tmp_path / "m.edge", names=coco / "data.yaml")
    family = shlex.split(str(refusal.value).partition("--family")[2])[0]
    edgesdk.convert(model, tmp_path / "m.edge", names=coco / "data.yaml", family=family)
    with Detector(tmp_path / "m.edge", backend="onnxruntime") as detector:
        assert evaluate_detector(detector, load_labelled_set(coco)).map50 == pytest.approx(0.47, abs=0.01)
