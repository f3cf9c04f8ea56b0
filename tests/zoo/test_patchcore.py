"""Learning from good parts. The quick tests use an untrained backbone from a folder."""

import json
import shutil

import numpy as np
import pytest

import edgesdk
from edgesdk import DatasetError, Detector, OptionError
from edgesdk.images import write_image
from tests.support import run_cli, shared

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from safetensors.torch import save_file  # noqa: E402

from edgesdk.zoo import train_patchcore  # noqa: E402
from edgesdk.zoo.patchcore.bank import Bank  # noqa: E402
from tests.converters.support import assert_native_takes, assert_tensorrt_builds  # noqa: E402


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    model = timm.create_model("test_resnet")
    save_file(model.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps({"architecture": "test_resnet", "pretrained_cfg": model.default_cfg})
    )
    return {"backbone": folder, "imgsz": 128, "bank_size": 64}


def surface(seed, size=(128, 64), stain=False):
    frame = np.random.default_rng(seed).integers(90, 130, (*size[::-1], 3), np.uint8)
    if stain:
        frame[24:40, 70:90] = 0, 0, 255
    return frame


@pytest.fixture
def good(tmp_path):
    for seed in range(24):
        write_image(tmp_path / f"frames/{seed:02}.png", surface(seed))
    return tmp_path / "frames"


def test_it_learns_converts_and_finds_what_it_never_saw(good, small, tmp_path):
    options = [word for name, value in small.items() for word in (f"--{name.replace('_', '-')}", value)]
    printed = run_cli("train", "patchcore", "--data", good, "-o", tmp_path / "m.safetensors", *options).stdout
    assert "Expect 9.1% false rejects on parts like them, and at most 25.9%" in printed
    assert "Look wrong" not in printed
    report = edgesdk.convert(tmp_path / "m.safetensors", bundle := tmp_path / "m.edge", data=good)
    assert_native_takes(report)
    with Detector(bundle) as detector:
        found = detector.predict(surface(99, stain=True))
        peak = np.unravel_index(found.heat_map.argmax(), (64, 128))
        assert (len(found), peak) == (1, pytest.approx((32, 80), abs=10))
        assert sum(len(detector.predict(surface(seed))) > 0 for seed in range(100, 120)) <= 5
        # The last tile of a strip is mostly padding, which must not look like a defect.
        assert list(detector.strip([surface(1), surface(2)[:9]]))[-1].detections.score < 0.6
        whole = detector.predict(surface(3)).score
    with Detector(bundle, roi=(10, 10, 50, 40)) as detector:
        assert detector.predict(surface(3)).score <= whole

    good.rename(tmp_path / "good")
    verdict = json.loads(run_cli("eval", bundle, tmp_path, "--max-false-rejects", 0.5, "--json", status=3).stdout)
    assert "24 of the 24 frames prove nothing" in verdict["reasons"][0]


@pytest.mark.parametrize("number", [0, 23], ids=["learnt", "held back"])
def test_a_bad_part_among_the_good_is_named_and_does_not_set_the_threshold(good, small, tmp_path, number):
    write_image(bad := good / f"{number:02}.png", surface(number, stain=True))
    report = train_patchcore(good, tmp_path / "m.safetensors", **small)
    assert list(report.suspects) == [str(bad)]
    assert report.suspects[str(bad)] > 0.8
    assert report.false_rejects == pytest.approx((2 if number else 1) / 11)


@pytest.mark.parametrize(
    ("image", "count", "message"),
    [
        (lambda seed: surface(seed, (64, 64)), 2, "mixed sizes: 2 of 26 are not about 128x64, such as .*x0.png"),
        (lambda seed: surface(seed) + np.uint8([0, 60, 120]), 6, "mixed products or views: 6, such as .*x0.png"),
        (lambda seed: np.eye(64, 128, seed, np.uint8) * 255, 3, "3 of the 27 images look like masks"),
    ],
    ids=["sizes", "products", "masks"],
)
def test_a_mixed_folder_is_refused_unless_that_is_meant(good, small, tmp_path, image, count, message):
    for seed in range(count):
        write_image(good / f"x{seed}.png", image(50 + seed))
    with pytest.raises(DatasetError, match=message):
        train_patchcore(good, tmp_path / "m.safetensors", **small)
    assert not (tmp_path / "m.safetensors").exists()
    assert train_patchcore(good, tmp_path / "m.safetensors", mixed=True, **small).images == 24 + count


def test_masks_their_bad_parts_and_copies_are_left_out(good, tmp_path, caplog):
    for seed in range(5):
        write_image(good / f"{seed:02}_mask.png", np.eye(64, 128, seed, np.uint8) * 255)
        shutil.copy(good / "23.png", good / f"copy{seed}.png")
    with pytest.raises(DatasetError, match=r"Too few frames: .* holds 19 different good ones"):
        train_patchcore(good, tmp_path / "m.safetensors")
    assert "Leaving out 10 images that are masks or bad parts" in caplog.text


def test_options_that_do_not_apply_are_refused(good, tmp_path):
    assert "--epochs has no effect" in run_cli("train", "patchcore", "--data", good, "--epochs", 3, status=2).output
    assert "--mixed has no effect" in run_cli("train", "yolov5s", "--data", good, "--mixed", status=2).output
    with pytest.raises(OptionError, match="Cannot load the backbone"):
        train_patchcore(good, tmp_path / "m.safetensors", backbone=good)


def test_the_bank_keeps_its_size_and_a_rare_cell():
    bank, random = Bank(32, 4, 30, seed=0), torch.Generator().manual_seed(0)
    for frame in range(30):
        cells = torch.randn(300, 4, generator=random)
        cells[0] += 50 * (frame == 7)
        bank.add(cells, frame)
    entries, owners = bank.finish()
    assert len(entries) == 32
    assert owners[entries[:, 0] > 40].tolist() == [7]


@pytest.mark.slow
def test_the_default_settings_sort_real_bottles(tmp_path):
    data, bundle = shared("bottle"), tmp_path / "m.edge"
    train_patchcore(data, tmp_path / "m.safetensors")
    edgesdk.convert(tmp_path / "m.safetensors", bundle, data=data / "test")
    result = json.loads(run_cli("eval", bundle, data, "--json").stdout)
    assert result["auroc"] >= 0.99
    assert result["parts"]["good_rejected"] <= 1
    assert result["parts"]["bad_let_through"] <= 6
    assert_tensorrt_builds(bundle)


@pytest.mark.slow
def test_int8_passes_its_gate_and_the_page_is_written(small, tmp_path):
    pytest.importorskip("nncf")
    for seed in range(100):
        write_image(tmp_path / f"frames/{seed:02}.png", surface(seed, stain=seed >= 30))
        write_image(tmp_path / f"good/{seed % 30:02}.png", surface(seed % 30))
    train_patchcore(tmp_path / "good", tmp_path / "m.safetensors", **small)
    options = {"precision": "int8", "max_drop": 0.1, "report": tmp_path / "page.html"}
    edgesdk.convert(tmp_path / "m.safetensors", tmp_path / "m.edge", data=tmp_path / "frames", **options)
    with Detector(tmp_path / "m.edge", precision="int8") as detector:
        assert detector.predict(surface(200)).score < 0.6 < detector.predict(surface(200, stain=True)).score
    assert "INT8 gate for CPUs" in (tmp_path / "page.html").read_text("utf-8")
