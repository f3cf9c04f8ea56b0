import json
import shutil
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from edgesdk import DatasetError, OptionError
from edgesdk.cli import main
from edgesdk.datasets import Label, Sample, list_frames, load_labelled_set, split_set
from edgesdk.datasets.splitting import _deal
from tests.datasets.test_folders import PHOTO, mask, write
from tests.support import shared


def photo(number):
    return np.roll(PHOTO, number)


def parts(root, **counts):
    kinds = [kind for kind, count in counts.items() for _ in range(count)]
    return write(root, {f"{kind}/{number}.png": photo(number) for number, kind in enumerate(kinds)})


def facts(*sets):
    """All that is known of each frame, by its content."""
    return {
        sample.image.read_bytes(): (
            (labelled.has_classes, labelled.named_by_folders, sample.marked_bad),
            sample.boxes.round(3).tolist(),
            [
                (labelled.names[label.class_id], label.crowd, label.outline and sample.mask(label))
                for label in sample.labels
            ],
        )
        for labelled in sets
        for sample in labelled.samples
    }


def contents(folder, split):
    return sorted(frame.read_bytes() for frame in list_frames(folder, split))


def test_good_parts_and_each_kind_of_bad_part_keep_their_share(tmp_path):
    data, output = parts(tmp_path / "set", good=20, crack=15, pit=5), tmp_path / "new"
    result = CliRunner().invoke(
        main, ["split", str(data), "-o", str(output), "--test", "0.4", "--val", "0.2", "--json"]
    )
    counts = json.loads(result.stdout)["splits"]
    splits = {name: load_labelled_set(output, name) for name in counts}
    for name, fifths in {"train": 2, "val": 1, "test": 2}.items():
        kinds = Counter(sample.image.name.split("_")[0] for sample in splits[name].samples)
        assert kinds == {"good": 4 * fifths, "crack": 3 * fifths, "pit": fifths}
        assert (counts[name]["good"], counts[name]["bad"]) == (4 * fifths, 4 * fifths)
    assert facts(*splits.values()) == facts(load_labelled_set(data))


def test_the_seed_decides_and_not_the_place(tmp_path):
    shutil.copytree(parts(tmp_path / "set", good=10, bad=10), tmp_path / "copy")
    for source, output, seed in (("set", "a", 1), ("copy", "b", 1), ("set", "c", 2)):
        split_set(tmp_path / source, tmp_path / output, test=0.5, seed=seed)
    assert contents(tmp_path / "a", "test") == contents(tmp_path / "b", "test") != contents(tmp_path / "c", "test")
    assert list_frames(tmp_path / "a") == list_frames(tmp_path / "a", "train")  # convert never sees the test split


def test_copies_stay_in_one_split(tmp_path):
    files = {f"good/{copy}/{number}.png": photo(number) for number in range(8) for copy in "ab"}
    files |= {
        f"bad/{number}_png.rf.{copy}.png": photo(20 + 2 * number + copy) for number in range(8) for copy in (0, 1)
    }
    splits = split_set(write(tmp_path / "set", files), tmp_path / "new", test=0.5)
    assert set(contents(tmp_path / "new", "test")).isdisjoint(contents(tmp_path / "new", "train"))
    originals = Counter(sample.image.name.split(".rf.")[0] for sample in splits["test"].samples if sample.is_bad)
    assert list(originals.values()) == [2] * 4


def test_masks_polygons_and_crowds_are_kept(tmp_path):
    shapes = [
        {"segmentation": [[10.5, 10, 40, 12, 30, 40], [50, 10, 60, 10, 60, 20]]},
        {"segmentation": {"size": [60, 90], "counts": [610, 5, 55, 3, 4727]}, "iscrowd": 1},
        {},
    ]
    document = {
        "images": [{"id": number, "file_name": f"{number}.png"} for number in range(6)],
        "categories": [{"id": 4, "name": "pit"}, {"id": 7, "name": "划痕"}],
        "annotations": [
            {"image_id": number, "category_id": (4, 7)[number % 2], "bbox": [10, 10, 50, 30], **shapes[number % 3]}
            for number in range(6)
        ],
    }
    frames = {f"images/{number}.png": photo(number) for number in range(6)}
    masks = {f"masks/{number}.png": mask(255, 255 * (number % 2)) for number in range(6)}
    for name, labels in {"coco": {"labels.json": json.dumps(document)}, "painted": masks}.items():
        data, output = write(tmp_path / name, frames | labels), tmp_path / f"new-{name}"
        split_set(data, output, test=0.5)
        assert facts(*(load_labelled_set(output, each) for each in ("train", "test"))) == facts(load_labelled_set(data))


def test_what_a_model_may_have_learnt_is_not_held_back(tmp_path):
    parts(tmp_path / "set" / "train", good=4, bad=4)
    files = {f"{('good', 'bad')[number % 2]}/{number}.png": photo(20 + number) for number in range(8)}
    write(tmp_path / "set" / "val", files | {"good/copy.png": photo(0)})
    splits = split_set(tmp_path / "set", tmp_path / "kept", test=0.5)
    assert [len(split.samples) for split in splits.values()] == [9, 4, 4]
    learnt = set(contents(tmp_path / "set", "train"))
    assert learnt.isdisjoint(contents(tmp_path / "kept", "test"))
    split_set(tmp_path / "set", tmp_path / "pooled", test=0.5, pool=True)
    assert learnt & set(contents(tmp_path / "pooled", "test"))
    with pytest.raises(OptionError, match="--pool"):
        split_set(tmp_path / "set", tmp_path / "never", test=0.5, val=0.1)


@pytest.mark.parametrize(
    ("output", "shares", "message"),
    [
        ("set", {"test": 0.5}, "exists"),
        ("set/new", {"test": 0.5}, "inside the set"),
        ("new", {"test": 0}, "over 0"),
        ("new", {"test": 30}, "test"),
        ("new", {"test": 0.5, "val": 0.5}, "under 1"),
        ("new", {"test": 0.01}, "too few"),
    ],
)
def test_a_refusal_changes_nothing(output, shares, message, tmp_path):
    parts(tmp_path / "set", good=2, bad=2)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises((OptionError, DatasetError), match=message):
        split_set(tmp_path / "set", tmp_path / output, **shares)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_damaged_image_leaves_no_half_set(tmp_path):
    write(parts(tmp_path / "set", good=2, bad=2), {"bad/cut.png": "x"})
    result = CliRunner().invoke(main, ["split", str(tmp_path / "set"), "-o", str(tmp_path / "new"), "--test", "0.5"])
    assert (result.exit_code, "cut.png" in result.output) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


@given(st.lists(st.integers(2, 40), min_size=1, max_size=4), st.integers(0, 60), st.floats(0.1, 0.5), st.integers())
def test_every_class_reaches_both_splits(tmp_path_factory, sizes, good, share, seed):
    image = tmp_path_factory.getbasetemp()
    groups = [[Sample(image, (Label(each, (0, 0, 1, 1)),))] for each, size in enumerate(sizes) for _ in range(size)]
    dealt = _deal(groups + [[Sample(image)]] * good, {"train": 1 - share, "test": share}, seed)
    held = Counter(sample.labels[0].class_id if sample.labels else None for sample in dealt["test"])
    assert len(dealt["train"]) + len(dealt["test"]) == sum(sizes) + good
    assert abs(held[None] - share * good) <= 1
    for class_id, size in enumerate(sizes):
        assert 0 < held[class_id] < size
        assert abs(held[class_id] - share * size) <= len(sizes)


@pytest.mark.slow
def test_the_commutators_are_dealt_out_again(tmp_path):
    splits = split_set(shared("commutators"), tmp_path / "new", test=0.4)
    assert [(len(each.samples), sum(s.is_bad for s in each.samples)) for each in splits.values()] == [
        (163, 21),
        (109, 14),
    ]
    assert facts(*(load_labelled_set(tmp_path / "new", name) for name in splits)) == facts(
        *(load_labelled_set(shared("commutators"), name) for name in splits)
    )


def test_training_skips_bad_parts_with_no_boxes_and_never_scores_the_test_split(tmp_path):
    pytest.importorskip("torch")
    from edgesdk.zoo.trainer import _training_set, _validation_set

    for split in ("train", "test"):
        write(parts(tmp_path / split, crack=2, good=1), {"crack/0_mask.png": mask()})
    training = _training_set(tmp_path)
    assert [sample.image.name for sample in training.samples] == ["0.png", "2.png"]
    assert _validation_set(tmp_path, training) is None
