import json
import shutil

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from featcache.cache.recipe import Recipe
from featcache.cache.store import Cache
from featcache.commands.extract import extract
from featcache.commands.fit_selector import fit_selector
from featcache.selector.model import Selector
from featcache.synthetic.slides import write_slide
from featcache.synthetic.smears import RIM, draw_smear
from featcache_stats.common.errors import DataError
from tests.mil.helpers import add_slide, grid

FIELD = 64
SMEARS = {"tissue": "stain", "mpp": 0.5, "patch_size": FIELD}


def write_geojson(path, corners, included, side=FIELD):
    square = side * np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [(square + corner).tolist()]},
            "properties": {"classification": {"name": "Included" if wanted else "Excluded"}},
        }
        for corner, wanted in zip(corners, included, strict=True)
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def test_marked_smears_teach_extract_which_pixels_to_keep(tmp_path, cli):
    good, images = {}, ""
    for number in range(4):
        pixels, good[number] = draw_smear(6, 5, field=FIELD, seed=number)
        write_slide(tmp_path / "slides" / f"s{number}.svs", pixels, downsamples=(1,))
        cells = np.argwhere(np.ones((5, 6)))[:, ::-1] + RIM
        if number == 0:
            write_geojson(tmp_path / "marks" / "s0.geojson", FIELD * cells, good[0].ravel())
        elif number < 3:
            boxes = "".join(
                f'<box label="{"include" if wanted else "exclude"}" xtl="{7 * x}" ytl="{8 * y}" '
                f'xbr="{7 * x + 7}" ybr="{8 * y + 8}"/>'
                for (x, y), wanted in zip(cells, good[number].ravel(), strict=True)
            )
            images += f'<image name="s{number}.png" width="70" height="72">{boxes}</image>'
    images += f'<image name="lost.png" width="70" height="72">{boxes}</image>'
    (tmp_path / "marks" / "annotations.xml").write_text(f"<annotations>{images}</annotations>")
    extract(sorted((tmp_path / "slides").iterdir())[:3], cache=tmp_path / "marked", **SMEARS)

    words = ["fit-selector", tmp_path / "marked", "--regions", tmp_path / "marks", "--out", tmp_path / "selector"]
    assert "no such slide in the cache: lost.png" in cli(*words).stdout
    assert "holds a selector already" in cli(*words, status=1).stderr
    result = json.loads(cli(*words, "--overwrite", "--json").stdout)
    assert [(each["included"], each["excluded"]) for each in result["slides"]] == [(16, 14)] * 3
    assert result["accuracy"] > 0.95

    extract(
        tmp_path / "slides" / "s3.svs", cache=tmp_path / "new", selector=tmp_path / "selector", keep_pixels=10, **SMEARS
    )
    found = Cache(tmp_path / "new").open_set()
    columns, rows = (found.coords("s3")[found.pixels("s3").rows] // FIELD - RIM).T
    assert good[3][rows, columns].tolist() == [True] * 10
    assert found.recipe.sampling["selector"] == Selector.load(tmp_path / "selector").digest


def marked_cache(folder, features, included, patients=None):
    recipe = Recipe({"network": "planted"}, {})
    for number, (values, labels) in enumerate(zip(features, included, strict=True)):
        record = {"footprint": 32, "width": 128, "height": 999, "patient_id": patients and patients[number]}
        add_slide(folder / "cache", f"s{number}", values, recipe=recipe, coords=grid(len(values)), record=record)
        write_geojson(folder / "marks" / f"s{number}.geojson", grid(len(values)), labels, 32)
    return {"cache": folder / "cache", "regions": folder / "marks", "out": folder / "selector"}


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_the_saved_selector_scores_as_scikit_learn_does(tmp_path):
    features = np.random.default_rng(0).normal(3, [1, 10, 0], (3, 40, 3)).astype(np.float16)
    included = features[..., 0] + features[..., 1] / 10 > 4
    result = fit_selector(**marked_cache(tmp_path, features, included))
    reference = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, class_weight="balanced", tol=1e-8))
    reference.fit(features.reshape(-1, 3).astype(float), included.ravel())
    expected = reference.predict_proba(features[0].astype(float))[:, 1]
    np.testing.assert_allclose(Selector.load(result.folder).score(features[0]), expected, atol=1e-3)


def test_recognising_a_patient_earns_no_accuracy(tmp_path):
    rng = np.random.default_rng(0)
    looks = rng.normal(size=(24, 1, 64)).repeat(2, axis=0)
    included = np.arange(48)[:, None].repeat(4, axis=1) // 2 % 2 == 0
    patients = [f"p{number // 2}" for number in range(48)]
    result = fit_selector(**marked_cache(tmp_path, looks + rng.normal(0, 0.1, (48, 4, 64)), included, patients))
    assert result.auc < 0.75


def test_marks_that_cannot_train_a_selector_are_explained(tmp_path):
    features = np.random.default_rng(0).normal(size=(2, 4, 3))
    options = marked_cache(tmp_path, features, [[1, 1, 0, 0], [1, 1, 1, 1]])
    with pytest.raises(DataError, match=r"excluded regions cover patches of s0; .* two patients"):
        fit_selector(**options)
    shutil.copy(tmp_path / "marks" / "s0.geojson", tmp_path / "other.geojson")
    with pytest.raises(DataError, match=r"no marked image \(other.geojson\).*\(s0, s1\)"):
        fit_selector(**options | {"regions": tmp_path / "other.geojson"})
    with pytest.raises(DataError, match="not an XML or GeoJSON file"):
        fit_selector(**options | {"regions": tmp_path / "absent"})
    with pytest.raises(DataError, match="no selector here"):
        Selector.load(tmp_path / "selector")
