"""Overall survival in five TCGA cohorts: the default head's C-index, and whether it adds to the clinical variables.

python -m benchmarks.verdicts FEATURES PATIENTS.csv OUT [--repeats 8]

FEATURES has a file for each slide. PATIENTS.csv has patient_id, cohort, age, stage, grade, idh, os_days and os_event.
"""

import argparse
from pathlib import Path

import pandas as pd

import featcache

COVARIATES = {
    "KIRC": "age+stage+grade",
    "LGG": "age+grade+idh",
    "KIRP": "age+stage",
    "HNSC": "age+stage",
    "BRCA": "age+stage",
}


def read_patients(path: Path) -> pd.DataFrame:
    """Stages lose their letters, and grades 1 and 2 are merged, since few patients have grade 1."""
    table = pd.read_csv(path)
    table["stage"] = table["stage"].str.extract(r"^Stage (IV|I{1,3})")[0]
    table["grade"] = table["grade"].map({"G1": "1 or 2", "G2": "1 or 2", "G3": "3", "G4": "4"})
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("features", "patients", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--repeats", type=int, default=8)
    arguments = parser.parse_args()
    cache = arguments.out / "cache"
    featcache.import_features(arguments.features, cache=cache, name="hipt")
    patients = read_patients(arguments.patients)
    print("| Cohort | Patients (deaths) | C-index alone | Covariates | Gain | p | p within sites | Joint p | Verdict |")
    print("| --- " * 9 + "|")
    for cohort, covariates in COVARIATES.items():
        table = patients[patients.cohort == cohort]
        run = arguments.out / "runs" / cohort
        featcache.fit_mil(cache, table=table, time="os_days", event="os_event", repeats=arguments.repeats, out=run)
        result = featcache.compare_clinical(
            table=table,
            scores=[{"score": run}],
            covariates=covariates,
            categorical="grade",
            relabel=["score=the slide score"],
            out=arguments.out / "comparisons" / cohort,
        )
        alone, row = result.rows
        own = result.tables["score"].iloc[0]
        checks = result.tables["sensitivity"].query("covariates != 'none'").set_index("analysis").p_value
        cells = [
            f"{alone['n']} ({alone['events']})",
            f"{own.value:.3f} [{own.value_low:.3f}, {own.value_high:.3f}]",
            f"{covariates} (n = {row['n']})",
            f"{row['gain']:+.3f} [{row['gain_low']:.3f}, {row['gain_high']:.3f}]",
            *(f"{p_value:.2g}" for p_value in (result.p_value, checks["stratified by site"], checks["joint"])),
        ]
        print(f"| {cohort} | {' | '.join(cells)} | {result.verdict} |", flush=True)


if __name__ == "__main__":
    main()
