import shutil

import numpy as np
import pandas as pd
import pytest

from featcache.commands.extract import extract
from featcache.commands.fit_mil import fit_mil
from featcache.synthetic.slides import write_slide
from tests.viewer.helpers import DARK, HOSTILE, MPP, PALE, PATCH, marked_slide


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Slides, their cache, and a run that scores dark patches high. Tests must leave them as they are."""
    folder = tmp_path_factory.mktemp("study")
    (folder / "slides").mkdir()
    rng = np.random.default_rng(0)
    names = [f"p{number:02}" for number in range(19)] + [HOSTILE]
    for number, name in enumerate(names):
        pixels = rng.normal(PALE, 4, (2 * PATCH, 2 * PATCH, 3))
        pixels[:PATCH, : PATCH * (number % 2)] += np.subtract(DARK, PALE)
        write_slide(folder / "slides" / f"{name}.svs", pixels.astype(np.uint8), mpp=MPP)
    write_slide(folder / "slides" / "marked.svs", marked_slide(), mpp=MPP)
    extract(folder / "slides", cache=folder / "cache", encoder="colors", mpp=MPP, patch_size=PATCH, tissue="all")
    table = pd.DataFrame({"patient_id": names, "dark": [0, 1] * 10})
    fit_mil(folder / "cache", table=table, label="dark", head="abmil", repeats=1, allow_twins=True, out=folder / "run")
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A tab that lists its `requests_made`, and that fails the test on an error in the page."""
    tab = browser.new_page(viewport={"width": 1200, "height": 800})
    tab.requests_made = []
    errors = []
    tab.on("request", lambda request: tab.requests_made.append(request.url))
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    yield tab
    tab.close()
    assert not errors
