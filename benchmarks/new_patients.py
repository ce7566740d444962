"""How well a model describes new patients, on the real TCGA features.

python -m benchmarks.new_patients unfamiliar    the share that is marked: own patients, new sites and other organs
python -m benchmarks.new_patients calibration   percentiles, groups and risks of held-out patients
"""

import argparse
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import featcache
from featcache.cache.recipe import Recipe
from featcache.cache.slide import SlideData, SlideRecord
from featcache.mil.runs.familiarity import Familiarity, sampled_rows
from featcache_stats.metrics.incidence import cumulative_incidence

DATA = Path(__file__).parents[2] / "shared/data/tcga"
ORGANS = {"LGG": "brain", "BRCA": "breast", "KIRC": "kidney", "KIRP": "kidney", "HNSC": "head and neck"}
FOLDS = 4
THREE_YEARS = 3 * 365.25


def read_bags(data: Path, cohort: str) -> dict[str, NDArray[Any]]:
    packed = np.load(data / f"{cohort}.npz")
    features = (packed["low"] + packed["step"] * packed["codes"]).astype(np.float16)
    slides: dict[str, list[NDArray[Any]]] = {}
    for slide_id, bag in zip(packed["slide_id"], np.split(features, packed["offsets"][1:-1]), strict=True):
        slides.setdefault(slide_id[:12], []).append(bag)
    return {patient: np.concatenate(own) for patient, own in slides.items()}


def unfamiliar(data: Path, patients: int | None) -> pd.DataFrame:
    """Each quarter of a cohort is held out in turn: at random, and then by whole sites."""
    bags = {cohort: read_bags(data, cohort) for cohort in ORGANS}
    samples = {cohort: [bag[sampled_rows(len(bag))] for bag in own.values()] for cohort, own in bags.items()}
    rng = np.random.default_rng(1)
    rates = {}
    for cohort, own in samples.items():
        sites = np.unique([patient[5:7] for patient in bags[cohort]], return_inverse=True)[1]
        marks: dict[str, list[bool]] = {}
        for name, groups in (("held out", np.arange(len(own))), ("new sites", sites)):
            folds = (rng.permutation(groups.max() + 1) % FOLDS)[groups]
            for fold in range(FOLDS):
                trained = rng.permutation(np.flatnonzero(folds != fold))[:patients]
                familiarity = Familiarity.fit([own[row] for row in trained])
                tested = {name: [own[row] for row in np.flatnonzero(folds == fold)]}
                if name == "held out":
                    tested |= {other: samples[other][fold::FOLDS] for other in ORGANS if other != cohort}
                for column, new in tested.items():
                    marks.setdefault(column, []).extend(familiarity.unfamiliar(new))
        others = [mark for other in ORGANS if ORGANS[other] != ORGANS[cohort] for mark in marks[other]]
        rates[cohort] = {column: np.mean(found) for column, found in (marks | {"other organs": others}).items()}
    return 100 * pd.DataFrame(rates).T[["held out", "new sites", "other organs", *ORGANS]]


def calibration(data: Path, cohorts: list[str], repeats: int, head: str) -> pd.DataFrame:
    """Each quarter of a cohort is scored by the packaged model of the rest. `naive` ranks in the run's own scores."""
    clinical = pd.read_csv(data / "patients.csv").dropna(subset=["os_days", "os_event"]).query("os_days >= 0")
    lines = []
    for cohort in cohorts:
        bags = read_bags(data, cohort)
        table = clinical[clinical["patient_id"].isin(bags)]
        folds = np.random.default_rng(1).permutation(len(table)) % FOLDS
        parts = []
        with tempfile.TemporaryDirectory() as folder:
            cache = Path(folder, "cache")
            features = featcache.Cache(cache).create_set("hipt", Recipe({"encoder": "hipt"}, {}))
            for patient, bag in bags.items():
                features.commit(SlideRecord(slide_id=patient, fingerprint=patient), SlideData(features=bag))
            for fold in range(FOLDS):
                run = featcache.fit_mil(
                    cache, table=table[folds != fold], time="os_days", event="os_event", head=head, repeats=repeats,
                    out=Path(folder, f"run{fold}"),
                )  # fmt: skip
                model = featcache.package(run.folder, horizon="3y", out=Path(folder, f"model{fold}")).folder
                new = table[folds == fold].set_index("patient_id")
                found = featcache.load_model(model).predict({patient: bags[patient] for patient in new.index})
                own = np.sort(run.predictions["score"])
                parts.append(found.join(new).assign(naive=100 * np.searchsorted(own, found["score"]) / len(own)))
        lines.append({"cohort": cohort} | _summary(pd.concat(parts)))
    return pd.DataFrame(lines).set_index("cohort").T


def _summary(found: pd.DataFrame) -> dict[str, float]:
    line = {}
    for column in ("naive", "percentile"):
        line[f"{column}: in the outer tenths (20)"] = 100 * ((found[column] - 50).abs() > 40).mean()
        line[f"{column}: in the middle third (33)"] = 100 * ((found[column] - 50).abs() < 50 / 3).mean()
    for group in ("low", "intermediate", "high"):
        members = found[found["group"] == group]
        observed = cumulative_incidence(members["os_days"].to_numpy(), members["os_event"].to_numpy(np.int64))
        line[f"{group}: predicted 3-year risk"] = 100 * members["risk at 3 years"].mean()
        line[f"{group}: Kaplan-Meier"] = 100 * observed.at(THREE_YEARS).value
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("unfamiliar", "calibration"))
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--patients", type=int, help="unfamiliar: the most in a development cohort")
    parser.add_argument("--cohorts", nargs="+", default=["LGG", "KIRC"], help="calibration")
    parser.add_argument("--repeats", type=int, default=8, help="calibration")
    parser.add_argument("--head", default="mean", help="calibration")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    if given.part == "unfamiliar":
        table = unfamiliar(given.data, given.patients)
    else:
        table = calibration(given.data, given.cohorts, given.repeats, given.head)
    print(table.to_string(float_format="%.1f", na_rep=""))


if __name__ == "__main__":
    main()
