"""The README's commands and snippets run, and the manual's links and flags exist."""

import contextlib
import re
import shlex
import shutil
import subprocess
import time

import click
import pytest

from edgesdk import demo
from edgesdk.bundle import read_bundle
from edgesdk.cli import COMMANDS, main
from edgesdk.images import write_image
from edgesdk.synthetic import steel_strip, write_yolo_set
from tests.server.served import served
from tests.support import ROOT, run_cli, shared

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page, program):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [words[1:] for words in (shlex.split(line, comments=True) for line in lines) if words[:1] == [program]]


@pytest.mark.slow
def test_the_readme_runs_as_written(tmp_path, monkeypatch, capsys):
    pytest.importorskip("ultralytics")
    shutil.copy(shared("models/yolo11n-neu-det.pt"), tmp_path / "best.pt")
    (tmp_path / "frames").mkdir()
    for number in (1, 2):
        shutil.copy(sorted(shared("neu-det/images/val").glob("patches*"))[number], tmp_path / f"frames/000{number}.jpg")
    monkeypatch.chdir(tmp_path)
    (snippet,) = blocks(PAGES[0], "python")
    exec(snippet, {})
    assert "patches" in capsys.readouterr().out
    for arguments in commands(PAGES[0], "edgesdk"):
        assert run_cli(*arguments).stdout
    assert len(list((tmp_path / "drawn").iterdir())) == 2


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_tutorial_runs_as_written(tmp_path, monkeypatch, capsys):
    """On the demo model, since it needs a set in which most parts are good."""
    pytest.importorskip("nncf")
    pytest.importorskip("fastapi")
    page = ROOT / "docs" / "tutorial.md"
    write_yolo_set(tmp_path, train=16, val=36, width=320, height=160)
    for seed in range(100):
        write_image(tmp_path / f"images/val/good{seed}.png", steel_strip(320, 160, seed=seed, defects=0).image)
    write_image(tmp_path / "part.jpg", steel_strip(320, 160, defects=2).image)
    script = "".join(blocks(page, "sh")).replace("better.pt", "best.pt --iou 0.4").replace("best.pt", "best.onnx")
    shutil.copyfile(demo.ONNX_MODEL, tmp_path / "best.onnx")
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as running:
        for program, *arguments in map(shlex.split, script.splitlines()):
            if arguments[0] == "serve":
                server = running.enter_context(served(arguments[1]))
                first = server.call("/health")[1]
            elif program == "edgesdk":
                assert len(run_cli(*arguments).stdout.splitlines()) <= (24 if arguments[0] == "convert" else 300)
            else:
                subprocess.run([program, *(word.replace("8080", str(server.port)) for word in arguments)], check=True)
        assert first["precision"] == "int8"
        assert "<strong>Passed" in (tmp_path / "sign-off.html").read_text()
        assert read_bundle("previous.edge").id == first["bundle_id"]
        assert read_bundle("station.edge").manifest.precision == "int8"
        new_id, give_up = read_bundle("station.edge").id, time.monotonic() + 60
        while server.call("/health")[1]["bundle_id"] != new_id:
            assert time.monotonic() < give_up
            time.sleep(0.2)
    exec(*blocks(page, "python"), {})
    assert "reject [[" in capsys.readouterr().out


@pytest.mark.parametrize("name", COMMANDS)
def test_every_commands_help_has_an_example_that_parses(name):
    _, *arguments = shlex.split(re.search(rf"Example:\n +edgesdk ({name}\b.*)", run_cli(name, "--help").stdout)[1])
    main.get_command(click.Context(main), name).make_context(name, arguments)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_readmes_make_targets_exist():
    """CI runs them for real."""
    targets = [target for (target,) in commands(PAGES[0], "make")]
    assert targets == ["demo", "test"]
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
    for name, *arguments in commands(page, "edgesdk"):
        main.get_command(click.Context(main), name).make_context(name, arguments)
