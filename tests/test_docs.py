"""The manual's examples. Blocks marked `sh` or `python` run, each page's in order in one folder.

Those marked `bash` or `py` need a GPU, a cluster or gated weights; their featcache commands are only parsed.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest

import featcache
from featcache.synthetic.cohort import planted_cohort, write_slides
from featcache_cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", PAGES[page].read_text())
    return [text for language, text in found if language in languages]


def run_page(page, folder):
    for text in blocks(page, "toml"):
        (folder / "study.toml").write_text(text)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, command in (("sh", ["bash", "-euc"]), ("python", [sys.executable, "-c"])):
        if script := "\n".join(blocks(page, language)):
            done = subprocess.run(
                [*command, script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            assert "Warning" not in done.stderr


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_commands_parse(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        linked = PAGES[page].parent / (target or page)
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
    for line in re.findall(r"(?m)^featcache (.*)", "".join(blocks(page, "bash")).replace("\\\n", "")):
        name, *words = shlex.split(line, comments=True)
        main.get_command(click.Context(main), name).make_context(name, words)
    assert not blocks(page, ""), "mark each block with its language"


def test_the_reference_of_options_is_current():
    writer = runpy.run_path(str(ROOT / "docs/write_commands.py"))
    assert PAGES["commands.md"].read_text().endswith(writer["reference"]()), "run make docs"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The files that the examples name, for 48 synthetic patients, with a cache and two runs."""
    folder = tmp_path_factory.mktemp("workspace")
    table, hidden = planted_cohort(48)
    table["patient_id"] = table["patient_id"].str.replace("synthetic", "patient")
    table = table.assign(grade=np.resize([2, 2, 3], 48), idh=table["mutation"] == "wild-type")
    table.assign(FLT3=table["idh"], NPM1=table["age"] > 58).to_csv(folder / "clinical.csv", index=False)
    write_slides(folder / "slides", dict(zip(table["patient_id"], hidden.values(), strict=True)), size=(900, 480))
    write_slides(folder / "new-slides", {"new-1": 0, "new-2": 1}, size=(900, 480), seed=99)
    (folder / "slides.csv").write_text("path\nslides/patient-001.svs\n")
    featcache.extract(folder / "slides", cache=folder / "cache")
    cohort = {"table": folder / "clinical.csv", "where": "grade=2", "head": "mean", "repeats": 1}
    featcache.fit_mil(folder / "cache", **cohort, time="months", event="status", out=folder / "runs/survival")
    featcache.fit_mil(folder / "cache", **cohort, label="idh", out=folder / "runs/idh")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if page != "tcga.md" and blocks(page, "sh", "python")])
def test_a_page_runs(page, workspace, tmp_path):
    run_page(page, shutil.copytree(workspace, tmp_path / "work"))


def write_glioma_folder(folder, clinical):
    """The real tables, and synthetic slides under the real names whose nuclei are denser in IDH wild-type tumours."""
    shutil.copy(clinical / "gdc_clinical_2020-08-14.tsv", folder / "clinical.tsv")
    shutil.copy(clinical / "cbioportal_lgggbm_tcga_pub_data_clinical_sample.txt", folder / "data_clinical_sample.txt")
    slides = pd.read_csv(clinical / "lgg_dx_slides.csv").merge(pd.read_csv(clinical / "lgg_cohort.csv"))
    density = 1.5 * (slides["idh"] == 0) + np.random.default_rng(0).normal(0, 0.7, len(slides))
    write_slides(
        folder / "slides", dict(zip(slides["filename"].str.removesuffix(".svs"), density, strict=True)), size=(900, 480)
    )


@pytest.mark.slow
def test_the_tcga_walk_through_runs_on_the_real_tables(shared_data, tmp_path):
    write_glioma_folder(tmp_path, shared_data / "clinical")
    run_page("tcga.md", tmp_path)
    survival, idh = (
        pd.read_csv(tmp_path / name / "comparison.csv", index_col=0) for name in ("table1-survival", "table1-idh")
    )
    reference = pd.read_csv(shared_data / "clinical/expected.csv", index_col=[0, 1]).loc["survival", "age"]
    assert survival.loc["age_at_index", ["n", "events"]].tolist() == reference[["n", "events"]].tolist()
    assert survival.loc["age_at_index", "without"] == pytest.approx(reference["oob_mean"], abs=0.005)
    assert idh.loc["none", "with"] > 0.75
    assert survival.loc["age_at_index+IDH_STATUS", "verdict"] == "not shown"  # the slides show nothing but IDH
    assert pd.read_csv(tmp_path / "grade3/comparison.csv")["n"][0] > 190
