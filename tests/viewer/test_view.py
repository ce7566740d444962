import io
import json
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import openslide
import psutil
import pytest
from bs4 import BeautifulSoup
from PIL import Image

from featcache.cache.slide import SlideData, SlideRecord
from featcache.cache.store import Cache
from featcache.commands.heatmap import heatmap
from featcache.commands.predict import predict
from featcache.commands.view import view
from featcache.slides.sources import find_slides
from featcache.synthetic.slides import write_slide
from featcache.viewer.slide_files import OTHER_FILE, SlideImage
from featcache.viewer.slide_page import patch_raster
from featcache.viewer.tiles import TILE_SIZE, TilePyramid
from featcache_stats.common.errors import FeatcacheError
from tests.viewer.helpers import DARK, HOSTILE, MARK, MPP, PALE, PATCH, marked_slide


@pytest.fixture(scope="module")
def viewer(study):
    with view(study / "run", study / "cache", slides=study / "slides") as running:
        yield running


def get(url, path="/", query=None):
    address = urlsplit(url)
    with closing(HTTPConnection(address.netloc, timeout=60)) as connection:
        connection.request("GET", f"{path}?{address.query if query is None else query}")
        response = connection.getresponse()
        return response.status, response.read()


def number_of(viewer, slide_id):
    return [slide.slide_id for slide in viewer.slides].index(slide_id)


def decoded(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), float)


def marked_page(viewer):
    return BeautifulSoup(get(viewer.url, f"/slides/{number_of(viewer, 'marked')}")[1], "html.parser")


def has_stripes(viewer):
    top = decoded(get(viewer.url, f"/tiles/{number_of(viewer, 'marked')}/2/0/0.jpg")[1])[:8]
    return top[:, 1::2].mean() - top[:, ::2].mean() > 15


@pytest.mark.parametrize("path", ["/", "/slides/1", "/tiles/0/0/0/0.jpg", "/bokeh.js", "/viewer.js"])
def test_every_route_needs_the_token(viewer, path):
    assert get(viewer.url, path)[0] == 200
    for query in ("", "token=", "token=%C3%A9", urlsplit(viewer.url).query[:-1]):
        assert get(viewer.url, path, query)[0] == 403


@pytest.mark.parametrize(
    "path",
    ["/slides/21", "/slides/-1", "/slides/../viewer.js", "/tiles/0/40/0/0.jpg", "/tiles/0/0/1/0.jpg", "/p00.svs"],
)
def test_nothing_else_is_served(viewer, path):
    assert get(viewer.url, path)[0] == 404


def test_it_listens_on_loopback_only_and_says_when_its_port_is_taken(viewer, study):
    port = urlsplit(viewer.url).port
    sockets = psutil.Process().net_connections()
    assert [own.laddr.ip for own in sockets if own.status == "LISTEN" and own.laddr.port == port] == ["127.0.0.1"]
    with pytest.raises(FeatcacheError, match=f"port {port} cannot be used"):
        view(study / "run", study / "cache", port=port)


def test_patients_are_listed_by_the_scores_of_predict_and_their_ids_stay_text(viewer, study, tmp_path):
    scores = predict(study / "run", study / "cache", out=tmp_path / "scores.csv").predictions["score"]
    listed = viewer.to_frame().set_index("patient_id")["score"]
    assert listed.is_monotonic_decreasing
    assert listed.to_dict() == pytest.approx(scores.to_dict(), abs=1e-4)
    page = BeautifulSoup(get(viewer.url, f"/slides/{number_of(viewer, HOSTILE)}")[1], "html.parser")
    assert [name.text for name in page.select(".patient")] == listed.index.tolist()
    assert (page.h1.text, page.img) == (HOSTILE, None)


def test_a_slide_that_is_absent_or_another_file_is_shown_as_its_thumbnail(viewer, study, tmp_path):
    assert has_stripes(viewer)
    assert not marked_page(viewer).select("#notice")
    write_slide(tmp_path / "marked.svs", marked_slide()[:, ::-1].copy(), mpp=MPP)
    for slides, reason in ((tmp_path, OTHER_FILE), (study / "slides" / "p00.svs", "not among the slides given")):
        with view(study / "run", study / "cache", slides=slides) as other:
            notice = marked_page(other).select_one("#notice").text
            assert reason in notice
            assert "thumbnail" in notice
            assert not has_stripes(other)
            tile = decoded(get(other.url, f"/tiles/{number_of(other, 'marked')}/2/2/0.jpg")[1])
        dark = np.argwhere(tile[..., 0] < 150).mean(0)[::-1]
        assert np.add(dark, (2 * TILE_SIZE, 0)) == pytest.approx(np.add(MARK, PATCH / 2 - 0.5), abs=1)


def test_imported_features_in_microns_are_laid_over_their_slide(study, tmp_path):
    own = Cache(study / "cache").open_set()
    record = SlideRecord(slide_id="marked", fingerprint="x", reader="import", in_microns=True, footprint=PATCH * MPP)
    data = SlideData(features=own.features("marked"), coords=own.coords("marked") * MPP)
    Cache(tmp_path).create_set("set", own.recipe).commit(record, data)
    with view(study / "run", tmp_path, slides=study / "slides") as viewer:
        page = marked_page(viewer)
    state = json.loads(page.select_one("#state").string)
    highest = state["layers"][0]["highest"][0]
    assert (state["x"][highest], state["y"][highest], state["side"]) == (*MARK, PATCH)
    assert "by its id alone" in page.select_one("#notice").text


@pytest.mark.parametrize(("zoom", "column", "row"), [(3, 2, 3), (2, 1, 1), (1, 0, 1)])
def test_tiles_are_what_openslide_reads(shared_data, zoom, column, row):
    (source,) = find_slides([shared_data / "slides" / "CMU-1-Small-Region.svs"])
    with closing(SlideImage(source, SlideRecord(slide_id="CMU-1", fingerprint=""))) as image:
        tile = decoded(TilePyramid(image.width, image.height, image, None).tile(zoom, column, row))
    side = TILE_SIZE * 2 ** (3 - zoom)
    with openslide.OpenSlide(source.path) as slide:
        region = slide.read_region((column * side, row * side), 0, (side, side))
    expected = Image.alpha_composite(Image.new("RGBA", region.size, "white"), region).convert("RGB")
    reduced = np.asarray(expected.reduce(side // TILE_SIZE))
    shifts = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
    in_place, *shifted = (np.abs(tile - np.roll(reduced, shift, (0, 1))).mean() for shift in shifts)
    assert in_place < min(5, *shifted)  # JPEG accounts for about 4


def test_patches_on_no_grid_are_placed_to_an_eighth_of_their_side():
    raster, cell = patch_raster(np.array([[10.0, 10], [130, 30]]), 80)
    assert (cell, raster.shape) == (10, (10, 20))
    assert np.argwhere(raster == 1)[[0, -1]].tolist() == [[2, 12], [9, 19]]
    assert (raster[:, 8:12] == -1).all()


def colour_at_centre(page, expected):
    """Wait for the middle of the plot to have a colour, since tiles arrive in their own time."""
    for _ in range(40):
        picture = decoded(page.locator("#plot").screenshot())
        y, x = np.array(picture.shape[:2]) // 2
        found = picture[y - 10 : y + 10, x - 10 : x + 10].mean((0, 1))
        if np.abs(found - expected).max() < 8:
            break
        page.wait_for_timeout(250)
    return found, picture


@pytest.mark.slow
def test_a_user_finds_the_highest_patch_in_a_browser(viewer, study, page, tmp_path):
    (slide,) = heatmap(study / "run", study / "cache", "marked", out=tmp_path).slides
    layer = slide.data.layers()[0]
    page.goto(viewer.url)
    page.click("nav >> text=marked")
    page.wait_for_selector("body[data-ready] h1:text('marked')")
    page.fill("#opacity", "0")
    assert colour_at_centre(page, PALE)[0] == pytest.approx(PALE, abs=8)

    page.click("#highest")
    found, picture = colour_at_centre(page, DARK)
    assert found == pytest.approx(DARK, abs=8)
    rows, columns = np.nonzero(np.abs(picture - DARK).max(-1) < 30)
    assert np.std(rows) == pytest.approx(np.std(columns), rel=0.1)  # the patch is square
    page.fill("#opacity", "1")
    hottest = layer.colours()[layer.values.argmax()].astype(float)
    assert colour_at_centre(page, hottest)[0] == pytest.approx(hottest, abs=8)

    page.select_option("#layer", "1")
    attended = slide.data.layers()[1].colours()[layer.values.argmax()].astype(float)
    assert colour_at_centre(page, attended)[0] == pytest.approx(attended, abs=8)
    box = page.locator("#plot").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2 - box["height"] / 4, box["y"] + box["height"] / 2, steps=2)
    page.wait_for_selector(f"#value:has-text('x = {MARK[0] - PATCH}, y = {MARK[1]}')")
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=2)
    page.wait_for_selector(f"#value:has-text('{layer.values.max():.4g}; Attention')")
    microns = page.evaluate("() => { const {start, end} = model('scale-bar').range; return end - start }")
    assert microns / box["width"] == pytest.approx(PATCH * MPP / (box["height"] / 4), rel=0.02)
    assert {urlsplit(url).netloc for url in page.requests_made} == {urlsplit(viewer.url).netloc}


@pytest.mark.slow
def test_the_command_prints_its_address_and_serves_until_interrupted(study, tmp_path):
    shutil.copy(study / "slides" / "marked.svs", tmp_path)
    words = ["-m", "featcache_cli", "view", study / "run", study / "cache", "--slides", tmp_path]
    with subprocess.Popen(
        [sys.executable, *words],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a job in the background ignores it
    ) as process:
        try:
            assert "21 slides (20 missing" in process.stdout.readline()
            assert get(process.stdout.readline().strip())[0] == 200
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
