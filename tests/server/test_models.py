"""Several models in one server, and the strips that they inspect."""

import datetime
import shutil
import time

import msgspec
import numpy as np
import pytest

pytest.importorskip("fastapi")

from edgesdk import Detector, configure
from edgesdk.bundle import read_bundle
from edgesdk.server import strips
from edgesdk.server.activity import Activity
from edgesdk.server.models import Model, Models
from edgesdk.server.refusals import Refusal
from edgesdk.server.schema import Error, Result, Strip
from tests.server.served import raw_path, served, soon
from tests.support import COLOURS, MAGENTA, RED, patch_frame, plain_frame, run_cli

FRAME = patch_frame()
COIL = np.vstack([patch_frame(seed) for seed in range(4)])


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a=b")
    configure(COLOURS, folder / "blind.edge", conf=1)
    return shutil.copy(COLOURS, folder / "top.edge"), folder / "blind.edge"


@pytest.fixture(scope="module")
def server(bundles):
    with served(f"top={bundles[0]}", bundles[1]) as running:
        yield running


def post(server, frame, route="/predict", **query):
    return server.call(raw_path(frame, route, **query), frame.tobytes())


def add(server, part, first_row, chunk, **query):
    return post(server, chunk, "/strip", model="top", part=part, first_row=first_row, **query)


def spans(reply):
    return [(each["first_row"], each["rows"], each["reason"]) for each in reply["parts"] if "error" in each]


def test_each_request_picks_its_model_and_gets_its_part_back(server):
    part = "../<b>7 件&x"
    replies = [post(server, FRAME, model=name, part=part) for name in ("top", "blind", "top")]
    results = [msgspec.convert(reply, Result) for _, reply in replies]
    assert [(each.model, each.part, bool(each.detections)) for each in results] == [
        ("top", part, True),
        ("blind", part, False),
        ("top", part, True),
    ]
    assert abs(datetime.datetime.fromisoformat(results[0].time).timestamp() - time.time()) < 60
    assert 'edgesdk_frames_total{model="blind",result="clean"} 1.0' in server.call("/metrics")[1].decode()


@pytest.mark.parametrize(("query", "status"), [({}, 400), ({"model": "TOP"}, 404), ({"model": ""}, 404)])
def test_there_is_no_default_model(server, query, status):
    given, reply = post(server, FRAME, part="9", **query)
    assert (given, msgspec.convert(reply, Error).part, "top or blind" in reply["error"]) == (status, "9", True)
    assert "TOP" not in server.call("/metrics")[1].decode()


def test_one_model_is_swapped_alone_and_a_demand_for_a_bundle_holds(server, bundles):
    before = server.call("/health")[1]["models"]
    configure(COLOURS, new := bundles[1].with_name("new.edge"), conf=0.9999)
    old_id, new_id = before["blind"]["bundle_id"], read_bundle(new).id

    def statuses():
        return [post(server, FRAME, model="blind", bundle_id=each)[0] for each in (old_id, new_id)]

    assert statuses() == [200, 409]
    new.replace(bundles[1])
    soon(lambda: server.call("/health")[1]["models"]["blind"]["loaded"] > before["blind"]["loaded"])
    assert statuses() == [409, 200]
    assert server.call("/health")[1]["models"]["top"]["loaded"] == before["top"]["loaded"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((f"a={COLOURS}", f"A={COLOURS}"), "Two models"),
        ((f"..={COLOURS}",), "cannot name a model"),
        ((f"a={COLOURS}", f"b={COLOURS}", "--source", "line.avi"), "NAME=SOURCE"),
        ((COLOURS, "--keep-mb", 5), "Name that folder"),
        ((COLOURS, "--keep", COLOURS), "Cannot keep frames"),
    ],
)
def test_mistakes_in_the_command(arguments, message):
    assert message in run_cli("serve", *arguments, status=1).stderr


def test_chunks_give_the_parts_of_strip_and_asking_what_is_open_changes_nothing(server):
    chunks, parts = np.split(COIL, range(50, len(COIL), 50)), []
    for number, chunk in enumerate(chunks):
        status, reply = add(server, "coil", 50 * number, chunk)
        assert (status, msgspec.convert(reply, Strip).next_row) == (200, 50 * number + len(chunk))
        assert server.call("/strip/open?model=top&part=coil")[0] == 200
        assert add(server, "another coil", 50 * number, chunk[:, ::-1])[0] == 200
        parts += reply["parts"]
    parts += server.call("/strip/end?model=top&part=coil", b"")[1]["parts"]
    with Detector(COLOURS) as detector:
        expected = [
            {"first_row": p.first_row, "rows": p.rows, **p.detections.to_dict()} for p in detector.strip(chunks)
        ]
    assert (parts, any(part["detections"] for part in parts)) == (expected, True)
    assert server.call("/strip/end?model=top&part=coil", b"")[0] == server.call("/strip/open?model=top")[0] == 404


def test_a_stopped_line_learns_of_a_defect_in_its_last_rows(server):
    chunk = plain_frame((256, 60))
    chunk[30:, 100:140] = RED
    reply = add(server, "stopped", 0, chunk)[1]
    assert (reply["parts"], reply["settled_row"]) == ([], 0)
    (part,) = server.call("/strip/open?model=top&part=stopped")[1]["parts"]
    assert {box["class_name"] for box in part["detections"]} == {"red"}


def test_lost_repeated_and_dark_chunks_show(server):
    status, reply = add(server, "gaps", 100, FRAME)
    assert (status, spans(reply)) == (409, [(0, 100, "lost_rows")])
    assert msgspec.convert(reply, Error).next_row == 292
    assert [add(server, "gaps", row, FRAME)[1]["reason"] for row in (100, 291)] == ["repeated_rows"] * 2
    assert add(server, "gaps", 292, FRAME, bundle_id="other")[1]["reason"] == "other_bundle"
    assert post(server, FRAME, "/strip", model="top", part="gaps")[0] == 400
    status, reply = add(server, "gaps", 292, FRAME * 0)
    assert (status, spans(reply)) == (422, [(292, 192, "exposure")])
    status, reply = add(server, "gaps", 484, plain_frame(colour=MAGENTA))
    assert (status, spans(reply)) == (500, [(484, 192, "failure")])
    assert add(server, "gaps", 676, FRAME)[0] == 200


def test_an_abandoned_strip_makes_room_and_its_defects_are_still_counted(monkeypatch):
    monkeypatch.setattr(strips, "_MOST_STRIPS", 1)
    model = Model("top", COLOURS, {})
    with model.detector as detector:
        activity, chunk = Activity(Models(top=model), None), detector.read(plain_frame((256, 60), RED))
        held = strips.Strips(activity)
        held.add((model, "first"), 0, chunk, None)
        with pytest.raises(Refusal, match="open already"):
            held.add((model, "second"), 0, chunk, None)
        monkeypatch.setattr(strips, "_ABANDONED_SECONDS", 0)
        held.add((model, "second"), 0, chunk, None)
        assert [(tile.facts["part"], tile.facts["result"]) for tile in activity.tiles.newest_first()] == [
            ("first", "defective")
        ]
        assert held.add((model, "first"), 60, chunk, None)["reason"] == "lost_rows"
