import re
import shutil
import subprocess
from pathlib import Path

import docx
import pandas as pd
import pytest
from PIL import Image

from featcache.commands.fit_mil import fit_mil
from featcache_stats.common.errors import DataError
from featcache_stats.comparison.manuscript.checklists import REMARK, TRIPOD
from tests.mil.helpers import planted, write_cache
from tests.stats.helpers import OUTCOMES, SURVIVAL, cohort

FORMATS = Path(__file__).parents[2] / "formats"
AWKWARD = r'[50%] & $x^2_{$ #1 ~ \input{a} <b> "q" λ≥β é'


def tables_of(found, name="tables"):
    document = docx.Document(found.folder / "manuscript" / f"{name}.docx")
    return [
        {row.cells[0].text: [cell.text for cell in row.cells[1:]] for row in table.rows} for table in document.tables
    ]


def text_of(found, name):
    return "\n".join(part.text for part in docx.Document(found.folder / "manuscript" / f"{name}.docx").paragraphs)


def test_table_1_sets_development_beside_external_in_the_development_cohorts_words(compare):
    home = cohort()
    away = cohort(80, seed=1, prefix="X").replace({"west": "south"}).rename(columns={"score": "theirs"})
    away.loc[:2, "age"] = None
    labels = {"clinic": "hospital", "clinic:north": "Northern", "score": "slide score"}
    development = compare(home, covariates="age+clinic", relabel=labels, **SURVIVAL)
    found = compare(away, scores="theirs", reference=development.folder, manuscript=True, out="external")

    patients, added_value, *_ = tables_of(found)
    assert patients["Characteristic"] == ["Development (n = 150)", "External (n = 80)"]
    assert [int(cell.split()[0]) for cell in patients["Event"]] == [home.dead.sum(), away.dead.sum()]
    assert patients["Northern"] == [
        f"{(north := part.clinic == 'north').sum()} ({north.mean():.0%})" for part in (home, away)
    ]
    assert patients["west"][1] == "0 (0%)"
    assert patients["missing"] == ["0", "3"]
    medians = [float(cell.split()[0].replace("−", "-")) for cell in patients["Slide score"]]
    assert medians == pytest.approx([home.score.median(), away.theirs.median()], rel=0.01)
    assert added_value["Age + hospital *"][2] == f"{found.table.model_with['age+clinic']:.3f}"
    assert tables_of(found, "checklists")[0]["20c"][1] == "Table 1."


def test_the_methods_give_what_the_run_recorded(compare, tmp_path):
    run = shutil.copytree(FORMATS / "v1/run", tmp_path / "run")
    cohort(60)[["patient_id", "score"]].to_csv(run / "predictions.csv", index=False)  # its own are too few
    found = compare(cohort(60), scores=run, target="purity", manuscript=True)
    methods = text_of(found, "methods")
    slides = pd.read_csv(FORMATS / "v1/run/slides.csv")
    assert f"{len(slides)} slides and {slides.patches.sum():,} patches" in methods
    assert re.search(r"\d+ × \d+ pixels at [\d.]+ µm per pixel", methods)
    assert f"this gave {pd.read_csv(FORMATS / 'v1/run/splits.csv').split.nunique()} splits" in methods
    text, references = methods.split("\nReferences\n")
    assert list(dict.fromkeys(re.findall(r"\[\d+\]", text))) == re.findall(r"\[\d+\]", references)


def test_the_methods_say_how_the_default_head_used_its_validation_patients(compare, tmp_path):
    table = cohort(60)
    cache = write_cache(tmp_path / "cache", table["patient_id"], planted(60)[0])
    run = fit_mil(cache, table=table, target="purity", repeats=1, epochs=1, out=tmp_path / "run")
    methods = text_of(compare(table, scores=run.folder, manuscript=True), "methods")
    assert f"(“extremes”), {run.runs[0].members[0]['share']:.0%}" in methods
    assert "refitted to the training and validation patients" in methods


@pytest.mark.parametrize("kind", ["multiclass", "numeric"])
def test_what_is_not_known_is_left_to_the_authors(compare, kind):
    found = compare(cohort(60), manuscript=True, **OUTCOMES[kind])
    assert "[Authors: the score came without a run" in text_of(found, "methods")
    tripod, remark = tables_of(found, "checklists")
    assert tripod["12a"][1] == remark["17"][1] == "The authors must answer this."


def test_a_score_named_after_its_outcome_has_a_row_of_its_own(compare):
    table = cohort(60)
    found = compare(table, scores={"purity": "score"}, target="purity", relabel="purity=tumour purity", manuscript=True)
    patients = tables_of(found)[0]
    assert {"Tumour purity", "Score “purity”"} < patients.keys()
    assert patients["Tumour purity"] != patients["Score “purity”"]


def test_the_checklists_have_every_item():
    assert (len(TRIPOD), {int(item[0].rstrip("abcdefg")) for item in TRIPOD}) == (52, set(range(1, 28)))
    assert [int(item[0]) for item in REMARK] == list(range(1, 21))


def test_an_edited_file_is_kept_and_the_others_go_with_their_comparison(compare):
    folder = compare(cohort(60), manuscript=True, target="purity").folder / "manuscript"
    (folder / "methods.tex").write_text("edited")
    with pytest.raises(DataError, match=r"methods\.tex has been changed"):
        compare(cohort(60), manuscript=True, target="purity")
    compare(cohort(60), target="purity")
    assert [path.read_text() for path in folder.glob("[!.]*")] == ["edited"]


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and Poppler")
def test_users_text_survives_latex_word_and_the_figures(compare):
    table = cohort(80).replace({"north": AWKWARD, "south": "*腫瘍"})
    found = compare(table, covariates="clinic", label="mutated", manuscript=True, figures=True)
    folder = found.folder / "manuscript"

    def printed(name):
        command = ["pdftotext", "-raw", folder / f"{name}.pdf", "-"]
        return "".join(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())

    for name in ("tables", "methods", "legends", "checklists"):
        subprocess.run(["pdflatex", "-halt-on-error", f"{name}.tex"], cwd=folder, capture_output=True, check=True)
    assert {AWKWARD, "*腫瘍"} <= tables_of(found)[0].keys()
    assert "".join(AWKWARD.split()) in printed("tables")
    assert "".join(AWKWARD.split()) in printed("odds-ratios")
    for name, millimetres in {"flow-diagram": 89, "roc": 89, "odds-ratios": 183}.items():
        with Image.open(folder / f"{name}.png") as image:
            assert image.info["dpi"][0] == pytest.approx(300, abs=0.1)
            assert image.width / 300 * 25.4 == pytest.approx(millimetres, abs=0.1)
