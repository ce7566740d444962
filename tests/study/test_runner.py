import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

import featcache
from featcache.commands.fit_mil import FitOptions
from featcache.mil.runs.folder import RunFolder
from featcache.study.choice import Choice
from featcache.study.plan import plan_study
from featcache.study.rivals import Rivals
from featcache.study.steps import Fit
from featcache.synthetic.cohort import planted_cohort, write_slides
from featcache_stats.common.options import parse
from tests.study.conftest import STUDY


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def ran(study, **options):
    result = featcache.run(study, **options)
    assert not result.failed, result
    return {step.kind: step.reason for step in result.steps if step.status != "up to date"}


@pytest.mark.slow
def test_only_what_is_out_of_date_runs(study, tmp_path):
    everything = {"extract", "fit-mil", "compare-clinical", "rank"}
    assert ran(study, dry_run=True).keys() == everything
    assert {path.name for path in tmp_path.iterdir()} == {"slides", "clinical.csv", "study.toml"}
    assert ran(study).keys() == everything
    assert ran(study) == {}

    edit(study, '["age"]', '["age", "grade"]')
    assert ran(study, dry_run=True)["compare-clinical"] == "covariates changed"
    assert ran(study).keys() <= {"compare-clinical", "rank"}
    assert "grade" in (tmp_path / "results/comparisons/main/mutation/plain/comparison.csv").read_text()

    write_slides(tmp_path / "slides", {"synthetic-037": 0, "synthetic-038": 1}, size=(700, 700), seed=50)
    again = ran(study)
    assert again.keys() == everything
    assert again["extract"].startswith("2 slides new")

    shutil.rmtree(tmp_path / "slides")
    table = pd.read_csv(tmp_path / "clinical.csv")
    table.loc[0, "age"] += 1
    table.to_csv(tmp_path / "clinical.csv", index=False)
    assert ran(study).keys() <= {"compare-clinical", "rank"}
    table.loc[0, "mutation"] = {"mutant": "wild-type", "wild-type": "mutant"}[table.loc[0, "mutation"]]
    table.to_csv(tmp_path / "clinical.csv", index=False)
    assert ran(study).keys() == everything - {"extract"}

    (tmp_path / "results/runs/mutation/plain/predictions.csv").unlink()
    assert ran(study).keys() == {"fit-mil"}
    moved = shutil.copytree(tmp_path, tmp_path.with_name(tmp_path.name + "-moved"))
    assert ran(moved / "study.toml") == {}


def test_a_grid_is_ranked_with_a_fair_score_and_an_external_cohort(cli, study, tmp_path):
    edit(study, 'head = "linear"', 'head = ["linear", "mean"]')
    edit(study, 'table = "clinical.csv"', 'table = "clinical.csv"\nwhere = "centre=A"')
    edit(study, "covariates", 'scores = ["first=mutation/plain-linear", "second=mutation/plain-mean"]\ncovariates')
    study.write_text(study.read_text() + '[external.elsewhere]\nwhere = "centre=B"\n')
    table = pd.read_csv(tmp_path / "clinical.csv")
    table.assign(centre=["B"] * 12 + ["A"] * 28).to_csv(tmp_path / "clinical.csv", index=False)
    printed = cli("run", study).stdout
    assert "Ranking:" in printed
    assert re.search(r"done +fit-mil mutation/plain-mean: AUC 0\.\d{3} in 24 patients\n", printed)
    assert "not been made" not in printed

    results = tmp_path / "results"
    ranking = pd.read_csv(results / "ranking.csv")
    assert set(ranking["run"]) == {"mutation/plain-linear", "mutation/plain-mean", "chosen in each split"}
    assert ranking["value"][0] >= ranking["value"][1]
    assert ranking["chosen_by"].sum() == 4
    page = (results / "index.html").read_text()
    assert "optimistic" in page
    assert "AUC in elsewhere" in page
    assert 'src="data:image/svg+xml' in page
    for folder in ("comparisons/main", "external/elsewhere/comparisons/main", "chosen/mutation/alone"):
        link = f"{folder}/report.html"
        assert f'href="{link}"' in page
        assert (results / link).is_file()
    external = pd.read_csv(results / "external/elsewhere/scores/mutation/plain-mean.csv")
    assert (len(external), set(external["origin"])) == (12, {"external"})


def write_features(folder, hidden, width):
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(list(folder.name.encode()))
    for patient, value in hidden.items():
        with h5py.File(folder / f"{patient}.h5", "w") as file:
            file["features"] = rng.normal(value, size=(5, width))


IMPORTED = STUDY.replace('slides = "slides"', "").replace("[features.colors]", '[features.theirs]\nimport = "h5"')


@pytest.mark.slow
def test_imported_features_labels_and_the_report_of_the_fair_figure(tmp_path):
    table, hidden = planted_cohort(40)
    table.to_csv(tmp_path / "clinical.csv", index=False)
    write_features(tmp_path / "h5", hidden, 4)
    study = tmp_path / "study.toml"
    study.write_text(IMPORTED.replace('"linear"', '["linear", "mean"]') + '[labels]\nage = "age at surgery"\n')
    assert ran(study).keys() == {"import", "fit-mil", "compare-clinical", "rank"}

    results = tmp_path / "results"
    ranking = pd.read_csv(results / "ranking.csv", index_col="run").value
    assert pd.read_csv(results / "chosen/mutation/main/tables/score.csv").value[0] == pytest.approx(ranking.iloc[-1])
    assert 'href="chosen/mutation/main/report.html"' in (results / "index.html").read_text()
    chosen = (results / "chosen/mutation/main/report.html").read_text()
    first, second = ((results / "comparisons/main" / run / "report.html").read_text() for run in ranking.index[:2])
    assert "add to age at surgery?" in chosen
    assert "the encoder theirs and the mean head" in first + second
    notes = [re.findall("is (one of several|the best of 2) that were tried", page) for page in (first, second, chosen)]
    assert notes == [["the best of 2"], ["one of several"], []]

    assert ran(study) == {}
    write_features(tmp_path / "h5", {"synthetic-001": 9}, 4)
    assert ran(study, dry_run=True)["import"] == "the files changed"
    shutil.rmtree(tmp_path / "h5")
    assert ran(study) == {}


@pytest.mark.slow
def test_a_run_combines_sets_and_an_external_cohort_imports_its_own(tmp_path):
    """The two hospitals use the same ids for other people."""
    for prefix, seed in (("", 0), ("away-", 1)):
        table, hidden = planted_cohort(40, seed=seed)
        table.to_csv(tmp_path / f"{prefix}clinical.csv", index=False)
        write_features(tmp_path / f"{prefix}h5", hidden, 4)
        write_features(tmp_path / f"{prefix}more", hidden, 3)
    study = tmp_path / "study.toml"
    study.write_text(
        IMPORTED.replace("[fits.plain]", '[fits.plain]\nfeatures = [["theirs", "more"]]')
        + '[features.more]\nimport = "more"\n[external.away]\ntable = "away-clinical.csv"\ncache = "away"\n'
        + 'shared_ids = "different"\nimport = { theirs = "away-h5", more = "away-more" }\n'
    )
    ran(study)
    run = tmp_path / "results/runs/mutation/plain-theirs+more"
    assert featcache.load_model(run).manifest.set_names == ["theirs", "more"]
    scores = pd.read_csv(tmp_path / "results/external/away/scores/mutation/plain-theirs+more.csv")
    assert (len(scores), set(scores["origin"])) == (40, {"external"})

    write_features(tmp_path / "away-more", {"synthetic-001": 9}, 3)
    featcache.import_features(tmp_path / "away-more", cache=tmp_path / "away", name="more")
    (step,) = (step for step in plan_study(study, None)[0] if step.kind == "predict")
    assert step.reasons() == ["the slides changed"]


def test_the_best_run_is_the_best_on_the_patients_whom_all_scored(tmp_path, monkeypatch):
    """The first run leads only by two easy patients, whom the second did not score."""
    scores = {"first": [0, 9, 5, 4, 6, 5.5], "second": [None, None, 3, 2, 1, 2]}
    table = pd.DataFrame({"patient_id": list("abcdef"), "mutated": [0, 1, 0, 1, 0, 1]})
    fits = []
    for name, values in scores.items():
        (tmp_path / name).mkdir()
        table.assign(score=values).dropna().to_csv(tmp_path / name / "predictions.csv", index=False)
        options = parse(FitOptions, {"cache": "cache", "table": [table], "label": "mutated", "out": tmp_path / name})
        fits.append(Fit(name, (), options, "mutated", name))
    monkeypatch.setattr(RunFolder, "finished", True)
    monkeypatch.setattr(RunFolder, "split_digests", lambda folder: (folder.path.name, ""))
    assert [Rivals(fits).led_by(fit) for fit in fits] == [None, 2]


def test_each_split_chooses_by_validation_and_never_by_test(tmp_path):
    for name, validation, scores in (("a", (0.9, 0.4), (1, 2)), ("b", (0.6, 0.7), (10, 20))):
        (tmp_path / name).mkdir()
        splits = ", ".join(f'{{"validation": {each}, "test": {1 - each}}}' for each in validation)
        (tmp_path / name / "metrics.json").write_text(f'{{"splits": [{splits}]}}')
        rows = f"1,007,test,{scores[0]}\n1,7,validation,99\n2,007,test,{scores[1]}\n2,7,test,{scores[0]}\n"
        (tmp_path / name / "splits.csv").write_text("split,patient_id,role,score\n" + rows)
    choice = Choice.among([tmp_path / "a", tmp_path / "b"], ["score"])
    assert choice.pooled["score"].to_dict() == {"007": (1 + 20) / 2, "7": 10}
    assert choice.wins == [1, 1]


def test_a_failed_fit_holds_up_only_what_needs_it(cli, study):
    study.write_text(study.read_text() + "[fits.impossible]\nfolds = 30\n[fits.blind]\nmin_focus = 1e9\n")
    edit(study, "[comparisons.main]", '[comparisons.main]\nfits = "impossible"')
    lines = cli("run", study, status=1).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["done", "done", "failed", "failed", "skipped", "skipped"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[fits.plain]", '[labels]\naeg = "Age"\n[fits.plain]', 'no column or score "aeg"; did you mean "age"?'),
        ("[features.colors]", '[features.theirs]\nimport = "lost"', "import: there is no folder"),
        ("slides =", "slide =", 'study.toml: unknown key "slide"; did you mean "slides"?'),
        ("repeats = 1", "repeat = 1", '[fits.plain]: unknown key "repeat"; did you mean "repeats"?'),
        ("repeats = 1", "repeats = 0", "[fits.plain]: `repeats`: should be greater than or equal to 1"),
        ("repeats = 1", 'out = "x"', '[fits.plain]: unknown key "out"'),
        ("repeats = 1", 'outcome = "mutations"', 'the study has no "mutations"; did you mean "mutation"?'),
        ("repeats = 1", "seed = [1, 1]", "two runs would be named"),
        ("repeats = 1", f"seed = {list(range(40))}\nrepeats = {list(range(1, 41))}", "its lists make 1,600 runs"),
        ('"linear"', '["linear", "abmill"]', "not 'abmill'"),
        ('label = "mutation"', 'label = "mutaton"', 'no column "mutaton"; did you mean "mutation"?'),
        ('["age"]', '["age+grde"]', 'did you mean "grade"?'),
        ("covariates =", 'scores = "mutation/plane"\ncovariates =', 'did you mean "mutation/plain"?'),
        ("[features.colors]", "[features.colors]\n[features.resnet81]", "[features.resnet81]"),
        ("[features.colors]", '[features.colors]\nfrom_pixels = "colors"', "it needs itself"),
        ("[fits.plain]", "[fits]", "must be inside a named section"),
        ("[fits.plain]", '[fits."../plain"]', "cannot name a folder"),
        ("[fits.plain]", '[external.b]\nwhere = "grade=low"\nslides = "b"\n[fits.plain]', "a cache of their own"),
        (
            "[fits.plain]",
            '[external.b]\nwhere = "grade=low"\nslides = "b"\ncache = "./cache"\n[fits.plain]',
            "their own",
        ),
        (
            "[fits.plain]",
            '[external.b]\nwhere = "grade=low"\nimport = "b"\ncache = "b"\n[fits.plain]',
            "imports its own",
        ),
        ("repeats = 1", 'features = [["colors", "colours"]]', 'the study has no "colours"; did you mean "colors"?'),
        ("repeats = 1", "features = [[]]", "features: there is none to use"),
        ("repeats = 1", "repeats =\N{NO-BREAK SPACE}1", "there is a no-break space there"),
        ("slides =", "```toml\nslides =", "delete the lines of ```"),
        ('"slides"', '"slids"', "slids"),
        ('"slides"', r'"C:\Users"', "write a path with /"),
    ],
)
def test_a_fault_anywhere_in_the_file_stops_it_before_any_work(cli, tmp_path, old, new, message):
    planted_cohort(40)[0].to_csv(tmp_path / "clinical.csv", index=False)
    (tmp_path / "slides").mkdir()
    (tmp_path / "slides/a.svs").touch()
    (tmp_path / "study.toml").write_text(STUDY.replace(old, new))
    assert message in cli("run", tmp_path / "study.toml", status=1).stderr
    assert not (tmp_path / "cache").exists()
