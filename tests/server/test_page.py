"""The page, in Chromium, on a panel and on a phone. Each test leaves screenshots in its temporary folder."""

import contextlib
import itertools
import re
import shutil
import threading
import time

import cv2
import psutil
import pytest

pytest.importorskip("fastapi")
pytest.importorskip("playwright")

from playwright.sync_api import expect, sync_playwright

from edgesdk import configure, demo
from edgesdk.bundle import read_bundle, write_bundle
from edgesdk.synthetic import steel_strip
from tests.server.served import raw_path, served
from tests.streams.sources import http_camera, jpeg
from tests.support import COLOURS, patch_frame

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")]
expect.set_options(timeout=15_000)

PANEL = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
TOKEN, MARKUP = "0123456789abcdef", "<b onclick=alert(1)>"
CLEAN, BAD = (steel_strip(640, 320, seed=2, defects=count).image for count in (0, 9))

# Pairs of a number and another number or a defect that overlap on the screen.
OVERLAPS = """() => {
  const boxes = selector => [...document.querySelectorAll(`#view ${selector}`)].map(each => each.getBBox());
  const numbers = boxes("rect"), all = [...numbers, ...boxes("polygon[data-at]")];
  const meet = (a, b) =>
    Math.min(a.x + a.width - b.x, b.x + b.width - a.x, a.y + a.height - b.y, b.y + b.height - a.y) > 0.01;
  return numbers.flatMap(a => all.filter(b => a !== b && meet(a, b))).length;
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@contextlib.contextmanager
def opened(browser, server, screen):
    with browser.new_context(**screen) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.clock.install()
        page.goto(f"http://127.0.0.1:{server.port}/")
        yield page
        assert not errors


def post(server, frame, **query):
    return server.call(raw_path(frame, **query), frame.tobytes())[1]


@pytest.mark.parametrize("screen", [PANEL, PHONE], ids=["panel", "phone"])
def test_a_line_as_its_operator_sees_it(browser, screen, tmp_path):
    write_bundle(read_bundle(demo.BUNDLE).with_manifest(names=(MARKUP, "pit", "inclusion")), tmp_path / "top.edge")
    configure(COLOURS, tmp_path / "side.edge", roi=(8, 8, 250, 190), max_det=2)
    with served(tmp_path / "top.edge", tmp_path / "side.edge") as server, opened(browser, server, screen) as page:
        words, tiles = page.locator("#verdicts b"), page.locator("figure")
        expect(words).to_have_text(["NO FRAME YET"] * 2)
        expect(page.locator("#models table").first).to_contain_text(re.compile(r"top\.edgeLoaded\d{4}-"))
        post(server, patch_frame(), model="side", part="plate 1")
        defects = post(server, BAD, model="top", part=MARKUP)["detections"]
        expect(words).to_have_text(["REJECT"] * 2)
        expect(tiles.nth(1)).to_contain_text(re.compile(r"plate 1\s2 found, and more"))
        assert tiles.nth(1).locator(".region").get_attribute("points") == "8,8,250,8,250,190,8,190"
        post(server, CLEAN, model="top", part="plate 2")
        server.call("/predict?model=side&part=plate+3&width=9&height=9", b"short")
        expect(words).to_have_text(["PASS", "NOT INSPECTED"])
        expect(tiles).to_have_count(4)
        assert (words.first.bounding_box()["height"] > 30, page.locator("[onclick]").count()) == (True, 0)
        assert page.evaluate("document.documentElement.scrollWidth") == screen["viewport"]["width"]
        page.screenshot(path=tmp_path / "running.png")

        tiles.filter(has_text=MARKUP).click()
        expect(page.locator("#list td:nth-child(2)")).to_have_text([box["class_name"] for box in defects])
        assert all(
            page.locator("#view").bounding_box()[side] > 0.45 * size for side, size in screen["viewport"].items()
        )
        assert (page.locator("#view rect").count() > len(defects) / 2, page.evaluate(OVERLAPS)) == (True, 0)
        page.locator("#list td").first.click()
        expect(page.locator("#view polygon.picked")).to_have_count(1)
        page.screenshot(path=tmp_path / "large.png")
        page.click("#close")

        psutil.Process(server.process.pid).suspend()
        page.evaluate("scrollTo(0, 1e6)")
        expect(page.locator("#problem")).to_contain_text("has not answered")
        expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
        expect(page.locator("figure:not(.old), #verdicts .verdict:not(.old)")).to_have_count(0)
        page.clock.fast_forward(180_000)
        expect(tiles.first).to_contain_text("3 min ago")
        page.screenshot(path=tmp_path / "hung.png")


def test_a_lost_camera_ends_a_green_verdict_and_a_restarted_server_is_found_again(browser):
    with served(demo.BUNDLE) as server, opened(browser, server, PHONE) as page:
        post(server, CLEAN, part="before")
        expect(page.locator("#verdicts b")).to_have_text("PASS")
        expect(page.locator("figure")).to_contain_text("before")
        server.process.kill()
        server.process.wait()
        with (
            http_camera([jpeg(CLEAN)], stall=True) as url,
            served(demo.BUNDLE, "--source", url, port=server.port) as again,
        ):
            post(again, CLEAN, part="after")
            expect(page.locator("figure", has_text="after")).to_have_count(1)
            expect(page.locator("figure", has_text="before")).to_have_count(0)
            expect(page.locator("#verdicts b")).to_have_text("NOT INSPECTED")
            expect(page.locator("#problem")).to_contain_text("127.0.0.1")


def test_tokens_and_uploads(browser):
    with served(demo.BUNDLE, "--token", TOKEN) as server, opened(browser, server, PANEL) as page:
        problem = page.locator("#problem")
        for token, message in (("wrong", "is wrong"), ("", "Enter the server's token"), ("密码", "is wrong")):
            page.fill("#token", token)
            expect(problem).to_contain_text(message)
        page.fill("#token", TOKEN)
        expect(problem).to_be_hidden()
        files = [
            {"name": name, "mimeType": "image/png", "buffer": cv2.imencode(".png", frame)[1].tobytes()}
            for name, frame in (("dark.png", BAD * 0), ("bad & worse.png", BAD))
        ]
        page.set_input_files("#file", files)
        expect(problem).to_contain_text("dark.png was not inspected")
        expect(page.locator("figure.defective")).to_contain_text("bad & worse.png")
        page.clock.fast_forward(9000)
        expect(problem).to_be_hidden()


def test_at_sixty_frames_a_second_each_tile_has_its_picture_and_opens(browser):
    stop, frames = threading.Event(), itertools.cycle(map(patch_frame, range(8)))
    with served(COLOURS) as server, opened(browser, server, PANEL) as page:

        def camera():
            while not stop.wait(1 / 200):
                post(server, next(frames))

        (thread := threading.Thread(target=camera)).start()
        try:
            seen = {}
            give_up = time.monotonic() + 60
            while len(seen) < 30 and time.monotonic() < give_up:
                page.wait_for_timeout(200)
                seen |= dict(
                    page.locator("figure").evaluate_all(
                        """all => Promise.all(all.map(async tile => [tile.textContent.split("\\n")[1],
                        await tile.querySelector("img")?.decode().then(() => true)]))"""
                    )
                )
            assert (len(seen) >= 30, all(seen.values())) == (True, True)
            page.mouse.click(100, 200, delay=700)
            expect(page.locator("#view img")).to_be_visible()
        finally:
            stop.set()
            thread.join()
