"""What a study does when its manifest, its slides, its folder or featcache itself has changed."""

import json
import shutil

import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

import featcache
from featcache.study import steps
from featcache.study.plan import plan_study
from featcache.study.stamps import Stamp
from featcache.synthetic.cohort import write_slides
from tests.study.test_runner import edit, ran


def write_manifest(folder, slides):
    (folder / "slides.csv").write_text("path\n" + "".join(f"slides/{path.name}\n" for path in slides))


def trained_on(folder):
    return set(pd.read_csv(folder / "results/runs/mutation/plain/slides.csv")["slide_id"])


@pytest.mark.slow
def test_deleted_rows_and_failed_slides_are_not_trained_on(study, tmp_path):
    slides = sorted((tmp_path / "slides").glob("*.svs"))
    write_manifest(tmp_path, slides)
    edit(study, '"slides"', '"slides.csv"')
    study.write_text(study.read_text().replace('covariates = ["age"]', 'scores = "age"'))
    ran(study)

    write_manifest(tmp_path, slides[1:])
    slides[1].write_bytes(b"a download that went wrong")
    slides[2].unlink()
    assert featcache.run(study).failed
    assert trained_on(tmp_path) == {path.stem for path in slides[2:]}
    slides[1].unlink()
    assert ran(study) == {}

    write_manifest(tmp_path, [slides[0], *slides[2:]])
    assert "extract" not in ran(study)
    assert trained_on(tmp_path) == {path.stem for path in slides} - {slides[1].stem}


def test_slides_deleted_from_a_folder_stay_in_the_study_and_a_namesake_does_not(study, tmp_path):
    featcache.extract(tmp_path / "slides", cache=tmp_path / "cache", encoder="colors")
    first, second, third = sorted((tmp_path / "slides").glob("*.svs"))[:3]
    first.unlink()
    second.unlink()
    (tmp_path / "slides/other").mkdir()
    shutil.copy(third, tmp_path / "slides/other" / second.name)
    extraction = plan_study(study, None)[0][0]
    assert extraction.reasons()
    assert extraction.unusable("colors") == {second.stem}


@pytest.mark.slow
def test_findings_are_adjusted_across_outcomes_and_only_the_studys_own_files_are_replaced(study, tmp_path, monkeypatch):
    study.write_text(study.read_text() + '[outcomes.survival]\ntime = "months"\nevent = "status"\n')
    results = tmp_path / "results"
    results.mkdir()
    (results / "ranking.csv").write_text("mine")
    last = featcache.run(study).steps[-1]
    assert (last.status, (results / "ranking.csv").read_text()) == ("failed", "mine")
    assert "ranking.csv" in last.reason

    (results / "ranking.csv").unlink()
    assert ran(study).keys() == {"rank"}
    findings = pd.read_csv(results / "findings.csv")
    assert findings["outcome"].tolist() == ["mutation", "survival"]
    assert findings["p_holm"].tolist() == pytest.approx(multipletests(findings["p"], method="holm")[1])
    assert "Holm" in (results / "index.html").read_text()

    monkeypatch.setattr(steps, "METHOD_VERSION", steps.METHOD_VERSION + 1)
    assert ran(study) == {"compare-clinical": "the method changed"}


def test_a_selector_that_is_in_a_sets_recipe_outlasts_a_new_cut_of_its_slides(study, tmp_path):
    marked = tmp_path / "marked"
    write_slides(marked, {"first": 0, "second": 1}, size=(900, 480))
    boxes = '<box label="include" xtl="0" ytl="0" xbr="450" ybr="480"/>'
    boxes += '<box label="exclude" xtl="450" ytl="0" xbr="900" ybr="480"/>'
    images = (f'<image name="{name}.png" width="900" height="480">{boxes}</image>' for name in ("first", "second"))
    (tmp_path / "marks.xml").write_text(f"<annotations>{''.join(images)}</annotations>")
    sections = '[features.marked]\nencoder = "colors"\npatch_size = 64\n[selectors.good]\nfeatures = "marked"\n'
    edit(study, "[features.colors]", sections + 'regions = "marks.xml"\n[features.colors]\nselector = "good"')
    edit(study, '"slides"', '"marked"')
    cutting, selector, selecting = plan_study(study, None)[0][:3]
    for step in (cutting, selector, selecting):
        step.run()

    write_slides(marked, {"first": 0}, size=(900, 480), seed=7)
    featcache.remove(tmp_path / "cache", features="marked", slide="first")
    cutting.run()
    assert selector.reasons() == []
    assert "kept although its slides have changed" in selector.summary()
    featcache.remove(tmp_path / "cache", features="colors")
    assert selector.reasons() == ["the slides changed"]


def test_a_study_replaces_nothing_through_a_link(study, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/runs").symlink_to(tmp_path / "slides")
    with pytest.raises(featcache.DataError, match="runs is a link"):
        featcache.run(study)


def test_only_options_that_are_or_were_stated_make_a_step_out_of_date(tmp_path):
    (tmp_path / "selector").write_text("made")
    stamp = Stamp(tmp_path / "selector")
    stamp.write({"stated": 1, "default": 1}, {"default"}, {})
    assert stamp.changes({"stated": 1, "default": 2, "new": 1}, {"default", "new"}) == []
    assert stamp.changes({"stated": 1, "default": 1, "new": 1}, {"default"}) == ["new changed"]
    assert stamp.changes({"stated": 0, "default": 1}, {"stated", "default"}) == ["stated changed"]

    first_format = {name: value for name, value in json.loads(stamp.path.read_text()).items() if name != "unstated"}
    stamp.path.write_text(json.dumps(first_format))
    assert stamp.changes({"stated": 1, "default": 1, "new": 1}, {"default", "new"}) == []


@pytest.mark.slow
def test_the_ranking_quotes_each_runs_own_figure_however_it_was_split(study, tmp_path):
    table = pd.read_csv(tmp_path / "clinical.csv")
    table.assign(hospital=[f"H{row % 8}" for row in range(len(table))]).to_csv(tmp_path / "clinical.csv", index=False)
    edit(study, "[comparisons.main]", '[fits.sites]\nsite = "hospital"\nrepeats = 1\nepochs = 3\n[comparisons.main]')
    edit(study, 'covariates = ["age"]', 'scores = "age"')
    ran(study)
    ranking = pd.read_csv(tmp_path / "results/ranking.csv", index_col="run")
    for run, value in ranking["value"].items():
        metrics = json.loads((tmp_path / "results/runs" / run / "metrics.json").read_text())
        assert value == pytest.approx(metrics["pooled"]["AUC"])
    assert ranking["difference"].isna().tolist() == [False, True]
