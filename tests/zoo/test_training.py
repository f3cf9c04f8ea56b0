import json
import re
from dataclasses import replace

import numpy as np
import pytest

from edgesdk.zoo.options import default_epochs
from tests.support import ROOT, run_cli

pytest.importorskip("torch")

import safetensors.torch
import torch
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from edgesdk import ConversionError, DatasetError, OptionError
from edgesdk.bundle import read_bundle
from edgesdk.cli import main
from edgesdk.datasets import Label, Sample, load_labelled_set
from edgesdk.images import write_image
from edgesdk.images.frame import as_frame
from edgesdk.synthetic import NAMES, write_yolo_set
from edgesdk.zoo import TrainingOptions, load_checkpoint, train
from edgesdk.zoo.augmentation import TrainingPictures
from edgesdk.zoo.checkpoint import ClassifierConfig, save_checkpoint
from edgesdk.zoo.classifier import CropClassifier
from edgesdk.zoo.optimiser import orthogonalise
from edgesdk.zoo.scoring import score_network
from edgesdk.zoo.second_stage import crop_tensor

QUICK = TrainingOptions(imgsz=64, width=0.06, depth=0.3, epochs=3, batch=4, device="cpu")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_yolo_set(tmp_path_factory.mktemp("set"), train=6, val=0, width=128, height=64, scale=0.6)


@pytest.fixture(scope="module")
def marked_pictures(tmp_path_factory):
    image, path = np.zeros((300, 500), np.uint8), tmp_path_factory.mktemp("marked") / "marker.png"
    image[60:180, 100:300] = 255
    write_image(path, image)
    return TrainingPictures([Sample(path, (Label(2, (100, 60, 300, 180)),))], 160)


@given(st.integers(0, 10**6), st.sampled_from([0.0, 1.0]))
def test_boxes_follow_their_pixels_through_augmentation(marked_pictures, seed, mosaic):
    images, targets = marked_pictures.batch([0], mosaic, np.random.default_rng(seed))
    assert images.shape == (1, 3, 96, 160)
    bright = images[0, 0].numpy() > 140
    for image, class_id, x, y, width, height in targets.tolist():
        left, top, right, bottom = (round(v) for v in (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        assert (image, class_id) == (0, 2)
        assert bright[top + 1 : bottom - 1, left + 1 : right - 1].all()
    if not mosaic:
        rows, columns = bright.nonzero()
        assert len(targets) == 1
        assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(
            [x - width / 2, y - height / 2, x + width / 2, y + height / 2], abs=0.9
        )


@pytest.mark.parametrize("shape", [(2, 8, 40), (2, 40, 8)])
def test_orthogonalising_evens_the_singular_values_and_keeps_the_directions(shape):
    matrices = torch.randn(shape) * torch.logspace(0, 1, shape[2])
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices) @ right.mT
    assert (core - torch.eye(8)).abs().max() < 0.35


def test_a_killed_run_carries_on_to_the_same_weights(data, tmp_path):
    def kill(stage, share, loss):
        if share > 0.7:
            raise KeyboardInterrupt

    whole, broken = tmp_path / "whole.safetensors", tmp_path / "broken.safetensors"
    assert train("yolov5s", data, whole, QUICK).epochs == 3
    with pytest.raises(KeyboardInterrupt):
        train("yolov5s", data, broken, QUICK, on_progress=kill)
    assert not broken.exists()
    with pytest.raises(OptionError, match="other settings"):
        train("yolov5s", data, broken, replace(QUICK, seed=1))

    shares = []
    train("yolov5s", data, broken, QUICK, on_progress=lambda stage, share, loss: shares.append(share))
    assert shares == [5 / 6, 1]
    assert broken.read_bytes() == whole.read_bytes()
    assert sorted(tmp_path.iterdir()) == [broken, whole]
    network = load_checkpoint(whole)
    assert (network.names, network.imgsz, network.training, network.second_stage) == (list(NAMES), 64, False, None)
    assert network.head.anchors.max() < 64


def test_fine_tuning_keeps_what_it_can_and_takes_new_classes_and_anchors(data, tmp_path):
    earlier = train("yolov5s", data, tmp_path / "a.safetensors", QUICK).checkpoint
    other = write_yolo_set(tmp_path, train=4, val=2, width=256, height=128, scale=2)
    other.write_text(f"train: images/train\nval: images/val\nnames: [{NAMES[2]}, knot, hole, tear]")
    options = TrainingOptions(weights=earlier, epochs=1, batch=4, learning_rate=1e-9, imgsz=128)
    report = train("yolov5s", other, tmp_path / "b.safetensors", options)
    old, new = load_checkpoint(earlier), load_checkpoint(report.checkpoint)
    assert (new.names[1:], report.scored_on) == (["knot", "hole", "tear"], "val")
    assert all(
        torch.allclose(a, b, atol=1e-6)
        for a, b in zip(old.backbone.parameters(), new.backbone.parameters(), strict=True)
    )
    before, after = (each.head.convolutions[0].weight.view(3, each.head.fields, -1) for each in (old, new))
    assert torch.allclose(after[:, :6], before[:, [0, 1, 2, 3, 4, 7]], atol=1e-6)
    assert not torch.allclose(old.head.anchors, new.head.anchors)
    for name, changes, words in (("yolo-wdd", {}, "holds a yolov5s"), ("yolov5s", {"width": 1}, "width of 0.06")):
        with pytest.raises(OptionError, match=words):
            train(name, other, tmp_path / "c.safetensors", replace(options, **changes))


def test_small_sets_get_enough_steps():
    assert [default_epochs(images, 16) for images in (87, 320, 5000)] == [334, 100, 100]


def test_the_command_shows_its_progress_and_says_if_the_model_finds_nothing(tmp_path):
    data = write_yolo_set(tmp_path, train=4, val=2, width=64, height=64)
    result = run_cli(
        "train", "yolov5s", "--data", data, "-o", tmp_path / "m.safetensors", "--width=0.06", "--epochs=2", "--batch=4"
    )
    assert re.search(r"Epoch 1 of 2: loss [\d.]+, mAP50 0\.\d+, \d+:\d\d left", result.stderr)
    assert "finds none of the labelled defects" in result.stderr
    assert ("recall 0.000" in result.stdout, "edgesdk convert" in result.stdout) == (True, False)


def test_a_checkpoint_of_format_1_opens_whole():
    network = load_checkpoint(ROOT / "tests" / "data" / "format1.safetensors")
    outputs = network(torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64))
    assert (network.names, network.imgsz) == (list(NAMES), 64)
    recorded = [[4.6295, 4.5409, 1.6041, 2.4708, 0.0064988], [36.657, 34.715, 1.5005, 2.8093, 0.0065612]]
    np.testing.assert_allclose(outputs[0, :101:100, :5].detach(), recorded, rtol=1e-3)


def test_the_time_budget_ends_the_run(data, tmp_path):
    report = train("yolov5s", data, tmp_path / "m.safetensors", replace(QUICK, epochs=10**6, minutes=0.003))
    assert report.seconds >= 0.18
    assert report.epochs < 1000
    assert report.checkpoint.is_file()


def test_the_command_fits_small_images_and_keeps_an_existing_file(data, tmp_path):
    output = tmp_path / "m.safetensors"
    arguments = ["train", "yolo-wdd", "--data", str(data), "-o", str(output), "--json", "--width=0.06", "--epochs=1"]
    first, second = (CliRunner().invoke(main, [*arguments, "--batch=6"]) for _ in range(2))
    assert json.loads(first.stdout)["images"] == 6
    assert load_checkpoint(output).imgsz == 128
    assert (second.exit_code, "--overwrite" in second.stderr) == (1, True)


@pytest.mark.parametrize(
    "mistake",
    [
        {"imgsz": 100},
        {"epochs": 0},
        {"minutes": -1},
        {"mosaic": 2},
        {"box_loss": "l1"},
        {"device": "tpu"},
        {"seed": -1},
    ],
)
def test_bad_options_are_refused(mistake, data, tmp_path):
    with pytest.raises(OptionError, match=str(*mistake.values())):
        train("yolov5s", data, tmp_path / "m.safetensors", replace(QUICK, **mistake))


def test_sets_that_cannot_be_trained_on_are_refused(tmp_path):
    data = write_yolo_set(tmp_path, train=1, val=0, width=64, height=64)
    with pytest.raises(OptionError, match=r"\.safetensors"):
        train("yolov5s", data, tmp_path / "m.pt", QUICK)
    write_image(tmp_path / "images/train/00000.png", np.zeros((64, 64), np.uint16))
    with pytest.raises(DatasetError, match="8-bit"):
        train("yolov5s", data, tmp_path / "m.safetensors", QUICK)
    assert not (tmp_path / "m.resume").exists()
    (tmp_path / "labels/train/00000.txt").unlink()
    with pytest.raises(DatasetError, match="no boxes"):
        train("yolov5s", data, tmp_path / "m.safetensors", QUICK)


DETECTOR = {"type": "detector", "name": "yolov5s", "names": ["a"], "width": 0.1, "depth": 1, "imgsz": 64}


@pytest.mark.parametrize(
    ("header", "cut", "message"),
    [
        (None, None, "did not write it"),
        ({"format": 2, "network": DETECTOR}, None, "newer edgesdk"),
        ({"format": 1, "network": DETECTOR}, None, "do not fit"),
        ({"format": 1, "network": DETECTOR}, -3, "Cannot read"),
    ],
)
def test_foreign_and_damaged_checkpoints_are_named(header, cut, message, tmp_path):
    path = tmp_path / "m.safetensors"
    path.write_bytes(safetensors.torch.save({"w": torch.ones(2)}, header and {"edgesdk": json.dumps(header)})[:cut])
    with pytest.raises(ConversionError, match=message):
        load_checkpoint(path)


def test_a_classifier_checkpoint_keeps_its_crop_rules(tmp_path):
    classifier = CropClassifier(["pit", "dent"]).eval()
    rules = {**classifier.crop_rules, "size": 32, "resize": "letterbox"}
    save_checkpoint(tmp_path / "c.safetensors", classifier, ClassifierConfig(classifier.names, rules))
    loaded, crops = load_checkpoint(tmp_path / "c.safetensors"), torch.randn(2, 3, 32, 32)
    assert (loaded.names, loaded.crop_rules) == (["pit", "dent"], rules)
    assert torch.equal(loaded(crops), classifier(crops))


@pytest.mark.slow
def test_training_learns_through_the_commands(tmp_path):
    data = write_yolo_set(tmp_path, train=200, val=30, width=96, height=64, scale=0.6)
    model, bundle = tmp_path / "m.safetensors", tmp_path / "m.edge"
    for arguments in (
        ["train", "yolov5s", "--data", data, "-o", model, "--width=0.125", "--depth=0.3", "--epochs=25", "--batch=8"],
        ["convert", model, "-o", bundle],
        ["eval", bundle, data, "--json"],
    ):
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
    scores = json.loads(result.stdout)
    in_torch = score_network(load_checkpoint(model), read_bundle(bundle).manifest.geometry, load_labelled_set(data))
    assert scores["map50"] > 0.6
    assert (scores["map50"], scores["map"]) == pytest.approx((in_torch.map50, in_torch.map), abs=0.002)


@pytest.mark.slow
def test_the_second_stage_learns_to_name_crops(tmp_path):
    data = write_yolo_set(tmp_path, train=24, val=10, width=256, height=128, scale=1)
    try:
        report = train("yolov5-efficientnet", data, tmp_path / "m.safetensors", replace(QUICK, epochs=1))
    except OptionError as error:
        if "Hugging Face" not in str(error):
            raise
        pytest.skip("needs timm/efficientnet_b2.ra_in1k from Hugging Face")
    network = load_checkpoint(report.checkpoint)
    assert (network.names, network.second_stage.names) == (["defect"], list(NAMES))
    samples = load_labelled_set(data).samples
    crops = torch.cat([crop_tensor(as_frame(sample.image), sample.boxes, network.second_stage) for sample in samples])
    named = network.second_stage(crops).argmax(1).numpy()
    assert (named == np.concatenate([sample.class_ids for sample in samples])).mean() > 0.9


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", ["bcgs-yolov7-tiny", "drspd-yolov7", "yolo-wdd"])
def test_training_on_cuda_lowers_the_loss(name, data, tmp_path):
    losses, options = [], replace(QUICK, device="cuda", epochs=40)
    train(name, data, tmp_path / "m.safetensors", options, on_progress=lambda stage, share, loss: losses.append(loss))
    assert np.mean(losses[-10:]) < np.mean(losses[:10])
    assert load_checkpoint(tmp_path / "m.safetensors")(torch.rand(1, 3, 64, 64)).isfinite().all()
