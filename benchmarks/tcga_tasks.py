"""Nine tasks on five TCGA cohorts, with HIPT's features, from the public data in ../shared/data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from featcache_stats.outcomes import Outcome, classes_of, survival_of

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
OVERALL_SURVIVAL = ["os_days", "os_event"]


@dataclass(frozen=True)
class CohortTask:
    name: str
    bags: list[np.ndarray]
    outcome: Outcome
    sites: np.ndarray


@cache
def _bags(cohort: str) -> dict[str, np.ndarray]:
    packed = np.load(SHARED / "tcga" / f"{cohort}.npz")
    features = (packed["low"] + packed["step"] * packed["codes"]).astype(np.float16)
    slides: dict[str, list[np.ndarray]] = {}
    for slide_id, bag in zip(packed["slide_id"], np.split(features, packed["offsets"][1:-1]), strict=True):
        slides.setdefault(slide_id[:12], []).append(bag)
    return {patient: np.concatenate(own) for patient, own in slides.items()}


def _task(name: str, cohort: str, table: pd.DataFrame) -> CohortTask:
    bags = _bags(cohort)
    table = table[table.index.isin(bags)].dropna()
    if table.shape[1] == 1:
        outcome = classes_of(table.iloc[:, 0])
    else:
        table = table[table.iloc[:, 0] >= 0]
        outcome = survival_of(*table.to_numpy().T)
    return CohortTask(name, [bags[patient] for patient in table.index], outcome, table.index.str[5:7].to_numpy())


def tasks() -> Iterator[CohortTask]:
    patients = pd.read_csv(SHARED / "tcga" / "patients.csv", index_col=0)
    grade_2 = pd.read_csv(SHARED / "clinical" / "lgg_cohort.csv", index_col=0).query("grade == 2")
    yield _task("LGG survival", "LGG", patients[OVERALL_SURVIVAL])
    yield _task("LGG IDH", "LGG", patients[["idh"]])
    yield _task("Grade 2 survival", "LGG", grade_2[["time_days", "event"]])
    yield _task("Grade 2 IDH", "LGG", grade_2[["idh"]])
    yield _task("BRCA subtype", "BRCA", patients[["breast_subtype"]])
    for cohort in ("BRCA", "KIRC", "KIRP", "HNSC"):
        yield _task(f"{cohort} survival", cohort, patients[OVERALL_SURVIVAL])
