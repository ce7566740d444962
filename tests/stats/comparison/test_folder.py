import csv
import re
from xml.etree import ElementTree

import pytest

from featcache_stats.common.errors import DataError
from tests.stats.helpers import OUTCOMES, SURVIVAL, cohort


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_users_text_stays_text_in_the_page_the_figures_and_the_tables(compare):
    script, formula, name = "<script>alert(1)</script>", "=HYPERLINK(1)", "../$x^{$ 腫瘍 {{7*7}}"
    table = cohort().replace({"north": script, "south": formula}).rename(columns={"clinic": name})
    table.loc[0, ["patient_id", "dead"]] = ["@<b>id", None]
    found = compare(table, scores={"<i>mine": "score"}, covariates=name, figures=True, **SURVIVAL)

    assert not re.search("<script|<i>|<b>id", found.page)
    assert "&lt;script&gt;alert(1)" in found.page
    assert "{{7*7}}" in found.page
    assert set(re.findall(r'(?:src|href)="(\w*)', found.page)) == {"data"}
    figures = [ElementTree.parse(each) for each in found.folder.glob("figures/*.svg")]
    assert len(figures) == found.page.count("<img")
    assert name in {text for each in figures for text in each.getroot().itertext()}
    lines = (line for each in found.folder.rglob("*.csv") for line in each.read_text(encoding="utf-8").splitlines())
    cells = {cell for row in csv.reader(lines) for cell in row}
    assert f"'{formula}" in cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "numeric"])
def test_a_seed_reproduces_every_file(compare, kind):
    options = {"covariates": "age", "figures": True, **OUTCOMES[kind]}
    first, second = compare(cohort(60), **options), compare(cohort(60).iloc[::-1], out="again", **options)
    assert contents(first.folder) == contents(second.folder)


def test_a_comparison_replaces_only_an_earlier_comparisons_files(compare):
    folder = compare(cohort(), covariates="age", **SURVIVAL).folder
    (folder / "figures" / "mine.svg").write_text("mine")
    compare(cohort(), **SURVIVAL)
    assert not (folder / "figures" / "kaplan-meier-age.svg").exists()

    (folder / "figures" / "forest.svg").write_text("also mine")
    before = contents(folder)
    with pytest.raises(DataError, match=r"forest\.svg"):
        compare(cohort(), covariates="age", **SURVIVAL)
    assert contents(folder) == before
    assert before["figures/mine.svg"] == b"mine"


@pytest.mark.parametrize("name", ["report.html", "comparison.csv", "comparison.json"])
def test_other_files_are_never_overwritten(compare, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(DataError, match=name):
        compare(cohort(), out=".", **SURVIVAL)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_table_that_the_user_has_edited_and_a_linked_folder_are_left_alone(compare, tmp_path):
    folder = compare(cohort(60), **SURVIVAL).folder
    (folder / "tables" / "coefficients.csv").write_text("edited")
    before = contents(folder)
    with pytest.raises(DataError, match=r"coefficients\.csv has been changed"):
        compare(cohort(60), **SURVIVAL)
    assert contents(folder) == before

    (tmp_path / "second").mkdir()
    (tmp_path / "second" / "tables").symlink_to(folder / "tables")
    with pytest.raises(DataError, match="is a link"):
        compare(cohort(60), out="second", **SURVIVAL)
