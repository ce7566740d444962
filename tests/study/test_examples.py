"""Both papers' study files, run on small synthetic cohorts with a tiny random encoder and short schedules."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from timm.models._hub import save_for_hf

import featcache
from featcache.synthetic.cohort import planted_cohort, write_slides
from featcache.synthetic.slides import write_slide
from featcache.synthetic.smears import RIM, draw_smear

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
FIELD = 64
DIAGNOSES = [
    "Astrocytoma, NOS", "Mixed glioma", "Oligodendroglioma, NOS",
    "Astrocytoma, anaplastic", "Oligodendroglioma, anaplastic",
]  # fmt: skip


def reduced(name, folder, *, features, fits):
    torch.manual_seed(0)
    save_for_hf(timm.create_model("test_resnet"), folder / "tiny", safe_serialization=True)
    text = re.sub(r"(?m)^(encoder|patch_size|bootstrap) = .*\n", "", (EXAMPLES / name).read_text())
    additions = {
        "features": f'encoder = "tiny"\npatch_size = {FIELD}\n{features}',
        "fits": fits,
        "comparisons": "bootstrap = 50",
    }
    for group, keys in additions.items():
        text = re.sub(rf"(?m)^\[{group}\..*\n", lambda header, keys=keys: f"{header[0]}{keys}\n", text)
    (folder / name).write_text(text)
    return folder / name


def write_tcga_tables(folder, table):
    """GDC's and cBioPortal's layouts, with synthetic patients."""
    rng, dead = np.random.default_rng(0), table["status"] == "dead"
    days = (table["months"] * 30).round().astype(int)
    gdc = {
        "case_submitter_id": table["patient_id"],
        "age_at_index": table["age"],
        "gender": rng.choice(["female", "male"], len(table)),
        "race": rng.choice(["white", "asian", "not reported"], len(table), p=[0.7, 0.25, 0.05]),
        "primary_diagnosis": np.resize(DIAGNOSES, len(table)),
        "vital_status": table["status"].str.title(),
        "days_to_death": days.where(dead, "'--"),
        "days_to_last_follow_up": days.where(~dead, "'--"),
    }
    pd.DataFrame(gdc).to_csv(folder / "clinical.tsv", sep="\t", index=False)
    portal = {
        "PATIENT_ID": table["patient_id"],
        "IDH_STATUS": np.where(table["mutation"] == "mutant", "WT", "Mutant"),
    }
    (folder / "data_clinical_sample.txt").write_text(
        "#Patient\tIDH\n" + pd.DataFrame(portal).to_csv(sep="\t", index=False)
    )


def test_the_glioma_study(tmp_path):
    table, hidden = planted_cohort(70)
    table["patient_id"] = [f"TCGA-{'AB'[number % 2]}1-{number:04}" for number in table.index]
    write_tcga_tables(tmp_path, table)
    slides = {
        f"{patient}-01Z-00-DX1": value for patient, value in zip(table["patient_id"], hidden.values(), strict=True)
    }
    write_slides(tmp_path / "slides", slides, size=(480, 480))
    study = reduced("glioma.toml", tmp_path, features="mpp = 1.0", fits="repeats = 1\nepochs = 1")
    study.write_text(study.read_text().replace('["linear", "mean", "abmil"]', '["abmil"]'))
    result = featcache.run(study)
    assert {step.status for step in result.steps} == {"done"}, result
    for cohort, patients in (("comparisons", 42), ("external/grade3/comparisons", 28)):
        table2 = pd.read_csv(tmp_path / "results" / cohort / "table2/comparison.csv")
        assert (len(table2), table2["n"][0], table2["covariates"][6]) == (7, patients, "age_at_index+risk")


def test_the_leukaemia_study(tmp_path):
    images, mutated = [], np.arange(20) % 2
    (tmp_path / "smears/marked").mkdir(parents=True)
    for number in range(20):
        pixels, good = draw_smear(3, 3, field=FIELD, seed=number, mutated=bool(mutated[number]))
        write_slide(tmp_path / "smears" / ("marked" if number < 4 else "") / f"smear{number}.svs", pixels)
        boxes = "".join(
            f'<box label="{"included" if good[row, column] else "excluded"}" xtl="{(column + RIM) * FIELD}" '
            f'ytl="{(row + RIM) * FIELD}" xbr="{(column + RIM + 1) * FIELD}" ybr="{(row + RIM + 1) * FIELD}"/>'
            for row, column in np.ndindex(good.shape)
        )
        images.append(f'<image name="smear{number}.png" width="{len(pixels)}" height="{len(pixels)}">{boxes}</image>')
    (tmp_path / "annotations.xml").write_text(f"<annotations>{''.join(images[:4])}</annotations>")
    patients = [f"smear{number}" for number in range(20)]
    pd.DataFrame({"patient_id": patients, "CEBPA": mutated, "FLT3": 1 - mutated, "NPM1": mutated}).to_csv(
        tmp_path / "mutations.csv", index=False
    )
    study = reduced(
        "aml.toml", tmp_path, features="", fits='outcome = "CEBPA"\nfolds = 3\nepochs = 1\nhidden = 8\ndropout = 0'
    )
    study.write_text(re.sub(r"(finetune = .*\n)", r"\1patch_epochs = 1\n", study.read_text()) + 'fits = "gdmil"\n')
    result = featcache.run(study)
    assert {step.status for step in result.steps} == {"done"}, result
    ranking = pd.read_csv(tmp_path / "results/ranking.csv")
    assert len(ranking) == 11 + 1
    assert {step.status for step in featcache.run(study).steps} == {"up to date"}
