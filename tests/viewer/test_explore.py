import base64
import io
import json

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from featcache.cache.pixels import PixelSpool, encode_image
from featcache.commands.explore import explore
from featcache.commands.fit_mil import fit_mil
from featcache.commands.heatmap import heatmap
from featcache.commands.package import package
from featcache.mil.explain import patch_sample
from featcache.mil.explain.slide_map import lay_out_slides, site_signal
from featcache_stats.common.errors import DataError, UsageError
from tests.mil.helpers import OUTCOMES, QUICK, add_slide, write_cache
from tests.viewer.helpers import DARK, HOSTILE, PALE


def soup(result):
    return BeautifulSoup(result.page.read_text(), "html.parser")


def gallery(page, heading):
    """The mean colour of each picture under a heading."""
    (row,) = (title.find_next("div") for title in page.select("h3") if heading in title.text)
    files = (io.BytesIO(base64.b64decode(image["src"].partition(",")[2])) for image in row.select("img"))
    return np.array([np.asarray(Image.open(file)).mean((0, 1)) for file in files])


def two_kinds(patches, second, seed=0):
    features = np.random.default_rng(seed).normal(size=(patches, 8))
    features[patches - second :] += 12
    return features


def test_shares_are_of_all_a_patients_patches_though_only_a_sample_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(patch_sample, "MOST_PATCHES", 3 * 200)
    add_slide(tmp_path / "c", "large", two_kinds(1800, 0), record={"patient_id": "a"})
    add_slide(tmp_path / "c", "small", two_kinds(200, 200, 1), record={"patient_id": "a"})
    add_slide(tmp_path / "c", "b", two_kinds(1000, 300, 2))
    result = explore(tmp_path / "c", morphologies=2, out=tmp_path / "out")
    assert result.shares.loc["a"].tolist() == pytest.approx([0.9, 0.1])
    assert result.shares.loc["b"].tolist() == pytest.approx([0.7, 0.3], abs=0.08)
    assert result.morphologies["share"].tolist() == pytest.approx(result.shares.mean().tolist())
    assert "600 of the 3,000 patches" in soup(result).text
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / "shares.csv", index_col=0), result.shares)


def test_the_few_cached_pixels_are_shown_and_count_for_no_more_than_other_patches(tmp_path, monkeypatch):
    monkeypatch.setattr(patch_sample, "MOST_PATCHES", 32)
    pixels = PixelSpool()
    for row, colour in {5: PALE, 1998: DARK, 1999: DARK}.items():
        pixels.add(row, encode_image(np.full((16, 16, 3), colour, np.uint8)))
    add_slide(tmp_path / "c", "a", two_kinds(2000, 300), pixels=pixels)
    result = explore(tmp_path / "c", morphologies=2, out=tmp_path / "out")
    assert gallery(soup(result), "Morphology 1") == pytest.approx(np.array([PALE]), abs=4)
    assert gallery(soup(result), "Morphology 2") == pytest.approx(np.array([DARK, DARK]), abs=4)
    assert (32 * result.shares).round(6).map(float.is_integer).all(axis=None)


def test_a_morphologys_score_is_out_of_sample_and_pictures_come_from_the_slides(study, tmp_path):
    result = explore(study / "cache", run=study / "run", slides=study / "slides", morphologies=2, out=tmp_path / "out")
    page = soup(result)
    assert gallery(page, "the highest") == pytest.approx(np.array([DARK] * 8), abs=6)
    assert gallery(page, "the lowest") == pytest.approx(np.array([PALE] * 8), abs=6)
    assert "descriptive" in page.text
    assert result.morphologies["log_odds"][2] > 0 > result.morphologies["log_odds"][1]

    (slide,) = heatmap(study / "run", study / "cache", "p01", out=tmp_path / "maps").slides
    alone = explore(
        study / "cache", run=study / "run", table=pd.DataFrame({"patient_id": ["p01"]}), out=tmp_path / "out"
    )
    assert slide.origin == "cross-validated"
    assert sorted(alone.morphologies["score"]) == pytest.approx(sorted(slide.to_frame()["score"]))
    assert alone.slides["score"].item() == pytest.approx(slide.score)


def test_a_packaged_model_does_not_claim_to_be_out_of_sample(study, tmp_path):
    package(study / "run", out=tmp_path / "model")
    text = soup(explore(study / "cache", run=tmp_path / "model", out=tmp_path / "out")).text
    assert "may have learnt from 21 patients" in text
    assert "did not learn" not in text


def test_each_class_of_several_has_its_scores(tmp_path):
    names = [f"p{number}" for number in range(24)]
    write_cache(tmp_path / "c", names, [two_kinds(6, number % 3 * 3, number) for number in range(24)])
    table = pd.DataFrame({"patient_id": names, "subtype": ["a", "b", "c"] * 8})
    fit_mil(tmp_path / "c", table=table, **OUTCOMES["multiclass"], **QUICK, out=tmp_path / "run")
    result = explore(tmp_path / "c", run=tmp_path / "run", morphologies=2, out=tmp_path / "out")
    assert result.morphologies.filter(like="score_").sum(axis=1).tolist() == pytest.approx([1, 1])
    shown = [cell.text.replace("−", "-") for cell in soup(result).select("#morphologies tbody tr")[0].select("td")[-3:]]
    assert list(map(float, shown)) == pytest.approx(result.morphologies.filter(like="log_odds").iloc[0], abs=0.006)


@pytest.mark.parametrize(("shift", "least", "most"), [(0, 0.1, 0.42), (6, 0.95, 1)])
def test_sites_are_told_apart_only_where_they_differ(shift, least, most):
    sites = pd.Series(["a"] * 60 + ["b"] * 20 + ["c"] * 20 + ["d"] * 20 + ["tiny"] * 4 + [None])
    means = pd.DataFrame(np.random.default_rng(0).normal(size=(len(sites), 40)))
    means += shift * pd.get_dummies(sites).to_numpy().repeat(8, axis=1)
    signal = site_signal(means, sites, seed=0)
    assert (signal.sites, signal.patients) == (4, 120)
    assert least <= signal.balanced_accuracy <= most


@pytest.mark.parametrize("slides", [10, 60])
def test_the_map_keeps_like_slides_together(slides):
    positions, _ = lay_out_slides(two_kinds(slides, slides // 2), seed=0)
    near_the_first = np.linalg.norm(positions - positions[0], axis=1).argsort().argsort() < slides // 2
    assert adjusted_rand_score(near_the_first, np.arange(slides) < slides // 2) == 1


@pytest.mark.parametrize("bags", [[np.ones((1, 8))], [np.ones((3, 1)), np.ones((2, 1))]])
def test_a_cohort_with_nothing_to_tell_apart_gets_a_page(tmp_path, bags):
    write_cache(tmp_path / "c", "ab"[: len(bags)], bags)
    result = explore(tmp_path / "c", out=tmp_path / "out")
    assert result.morphologies["share"].tolist() == [1]
    assert "nan" not in str(soup(result).svg)


def hostile_page(study, folder):
    table = pd.DataFrame({"patient_id": [HOSTILE, "p00", "p01"], f"{HOSTILE}?": [HOSTILE, "</style>", None]})
    return explore(study / "cache", table=table, site=f"{HOSTILE}?", slides=study / "slides", out=folder)


def test_users_text_stays_text(study, tmp_path):
    page = soup(hostile_page(study, tmp_path))
    assert f"{HOSTILE}?" in [label.text for label in page.select("label")]
    assert [item.text for item in page.select("#key-1 li")] == ["</style> (1)", f"{HOSTILE} (1)", "no value (1)"]
    assert all(image["src"].startswith("data:") and not image.has_attr("onerror") for image in page.select("img"))
    assert pd.read_csv(tmp_path / "slides.csv")["slide_id"][0] == f"'{HOSTILE}"


def test_the_command_replaces_only_its_own_files_and_names_a_wrong_column(cli, study, tmp_path):
    table = tmp_path / "clinical.csv"
    table.write_text("patient_id,subtype\np00,a\np01,b\n")
    words = ["explore", study / "cache", "--table", table, "--out", tmp_path]
    first = json.loads(cli(*words, "--json").stdout)
    before = (tmp_path / "index.html").read_text()
    assert (first["patient_count"], first["site_signal"]) == (2, None)
    assert "2 slides of 2 patients" in cli(*words).stdout
    assert (tmp_path / "index.html").read_text() == before
    with pytest.raises(DataError, match='did you mean "subtype"'):
        explore(study / "cache", table=table, colour_by="subtyp", out=tmp_path)
    with pytest.raises(UsageError, match="need a `table`"):
        explore(study / "cache", colour_by="subtype", out=tmp_path)
    (tmp_path / "slides.csv").write_text("mine")
    assert "has been changed" in cli(*words, status=1).stderr


@pytest.mark.slow
def test_the_map_changes_colour_in_a_browser_and_asks_for_no_file(study, page, tmp_path):
    address = hostile_page(study, tmp_path).page.as_uri()
    page.goto(address)

    def fills():
        return page.eval_on_selector_all("circle", "all => new Set(all.map(one => getComputedStyle(one).fill)).size")

    assert fills() == 3
    page.click("label >> text=Scanner scale")
    assert fills() == 1
    assert page.locator(".key:visible").inner_text() == "0.5 (3)"
    assert page.requests_made == [address]
