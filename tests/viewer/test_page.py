"""The map in headless Chromium."""

import io
import logging
import re
import shutil
from collections import Counter
from contextlib import contextmanager

import map_outputs
import numpy as np
import pytest
from map_outputs import SURVEY_NAME, evaluate_elevation
from matplotlib.image import imread
from playwright.sync_api import expect, sync_playwright
from servers import BUCKET, SECRET, run_s3_server, run_static_server

import oceangrid as og

TIMEOUT_MILLISECONDS = 60_000
PLOT = "Bokeh.documents[0].get_model_by_name('map')"


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable)
        yield chromium
        chromium.close()


class MapTab:
    """A browser tab that records its requests, its WebSocket text and its script errors."""

    def __init__(self, page):
        self.page = page
        self.urls = []
        self.messages = []
        self.errors = []
        page.on("request", lambda request: self.urls.append(request.url))
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("websocket", self.record_websocket)

    def record_websocket(self, websocket):
        self.urls.append(websocket.url)
        websocket.on("framereceived", lambda data: self.messages.append(data))

    def wait_for_text(self, name, text):
        expect(self.page.locator(f".{name}")).to_contain_text(text, timeout=TIMEOUT_MILLISECONDS)

    def move_cursor(self, lon, lat):
        script = f"""([lon, lat]) => {{
            const view = Bokeh.index.find_one({PLOT}), box = view.el.getBoundingClientRect()
            const {{x_scale, y_scale}} = view.frame
            return [box.x + x_scale.compute(lon), box.y + y_scale.compute(lat)]
        }}"""
        position = self.page.evaluate(script, [lon, lat])
        self.page.mouse.move(*position)
        return position

    def read_color(self, lon, lat):
        x, y = self.move_cursor(lon, lat)
        image = self.page.screenshot(clip={"x": x, "y": y, "width": 1, "height": 1})
        return imread(io.BytesIO(image))[0, 0, :3]


@pytest.fixture(autouse=True)
def assert_no_logged_error(caplog):
    """Bokeh only logs an exception in a callback. Each test stops the server with its tab open."""
    yield
    records = [r for r in caplog.get_records("call") if r.name.startswith(("bokeh", "tornado"))]
    assert [record.message for record in records if record.levelno >= logging.WARNING] == []


@contextmanager
def open_map(browser, source):
    """Yield a tab, and then check that it raised no error and made no request to another host."""
    with browser.new_context(viewport={"width": 1000, "height": 600}) as context:
        tab = MapTab(context.new_page())
        with og.view(source) as viewer:
            tab.page.goto(viewer.url)
            yield tab
        addresses = [url.partition("://")[2] for url in tab.urls if not url.startswith("data:")]
        assert all(address.startswith(viewer.url.partition("://")[2]) for address in addresses)
        assert tab.errors == []


def test_layers_versions_and_readout_across_antimeridian(browser, dateline_output, monkeypatch):
    monkeypatch.setenv("BOKEH_RESOURCES", "cdn")
    with open_map(browser, dateline_output.path) as tab:
        page = tab.page
        tab.wait_for_text("status", "Cells of 2′, from the full grid.")
        tab.wait_for_text("title", "out<b>")
        lon = 181 + 1 / 60
        lat = map_outputs.SURVEY_SOUTH + 1 / 60
        tab.move_cursor(lon, lat)
        elevation = evaluate_elevation(lon, lat)
        for text in ("-178.9833°", f"{elevation + 25:.1f} m", "± 5.0 m", "measured", SURVEY_NAME):
            tab.wait_for_text("readout", text)

        page.get_by_label("Version").select_option(dateline_output.ids[0])
        tab.wait_for_text("readout", f"{elevation:.1f} m")
        page.get_by_role("button", name="Change").click()
        tab.wait_for_text("status", "absent.nc does not exist")
        page.get_by_label("Change from").select_option(label=f"{dateline_output.ids[1]} (latest)")
        tab.wait_for_text("readout", "change-25.0 m")
        red, _, blue = tab.read_color(179, 0)
        assert blue > red + 0.2

        page.get_by_role("button", name="Source").click()
        tab.wait_for_text("legend", SURVEY_NAME)
        np.testing.assert_allclose(255 * tab.read_color(179, 0), [0xDC, 0xEC, 0xF7], atol=1)
        page.get_by_label("Tracks").check()
        tab.wait_for_text("legend", "flagged ship point")
        tab.move_cursor(*map_outputs.FLAGGED_POSITION)
        tab.wait_for_text("readout", f"track{SURVEY_NAME}flagspike")
        assert page.locator("img").count() == 0
        assert page.title() == f"Bathymetry: {dateline_output.path}"


def count_shard_requests(server):
    """Count the requests since the last call, by array and shard."""
    matches = [re.search(r"-\w{6}/(.*/c/\d+/\d+)$", request.path) for request in server.requests]
    server.requests.clear()
    return Counter(match[1] for match in matches if match)


def test_s3_reads_only_level_and_chunks_in_view(browser, global_output):
    with run_s3_server() as s3:
        s3.files.put(str(global_output), "oceangrid/global", recursive=True)
        with open_map(browser, f"{BUCKET}/global") as tab:
            tab.wait_for_text("status", "from overview 8")
            assert len(s3.requests) <= 30
            assert sum(request.size for request in s3.requests) < 1e6
            shards = [f"overviews/8/elevation/c/{r}/{c}" for r in range(3) for c in range(5)]
            assert sorted(count_shard_requests(s3)) == shards

            # This view lies in one of the 16 chunks of shard 1/2.
            tab.page.evaluate(f"""() => {{
                {PLOT}.x_range.setv({{start: 8, end: 20}})
                {PLOT}.y_range.setv({{start: -4, end: 8}})
            }}""")
            tab.wait_for_text("status", "from the full grid")
            assert sum(request.size for request in s3.requests) < 256 * 256 * 4
            assert count_shard_requests(s3) == {"grid.zarr/elevation/c/1/2": 2}  # index, chunk

            tab.move_cursor(14.04, 2.04)
            tab.wait_for_text("readout", f"{evaluate_elevation(14.04, 2.04):.1f} m")
            names = ("uncertainty", "distance", "source", "count", "source_id")
            assert count_shard_requests(s3) == {f"grid.zarr/{name}/c/1/2": 2 for name in names}

            tab.page.mouse.wheel(0, -300)
            tab.page.wait_for_function(f"{PLOT}.x_range.start > 9")
            tab.page.get_by_role("button", name="Reset view").click()
            tab.wait_for_text("status", "from overview 8")
            assert count_shard_requests(s3) == {}


def test_url_secrets_reach_no_page_or_log(browser, dateline_output, caplog, capfd):
    caplog.set_level("INFO")
    with run_static_server(dateline_output.path.parent) as server:
        server.get_fault = lambda method, path: 403 if "/elevation/c/" in path else None
        url = server.url.replace("://", f"://user:{SECRET}@") + f"/out<b>?token={SECRET}"
        with open_map(browser, url) as tab:
            tab.wait_for_text("status", "Cannot read http://127.0.0.1")
            # An HTTP host cannot be listed, so the versions come from the manifests' parents.
            expect(tab.page.get_by_label("Version").locator("option")).to_have_count(2)
            texts = [tab.page.content(), *map(str, tab.messages), caplog.text, *capfd.readouterr()]
    assert any(SECRET in request.path for request in server.requests)
    assert any("Cannot read" in text for text in texts)
    assert not any(SECRET in text for text in texts)
