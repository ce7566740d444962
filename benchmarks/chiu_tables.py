"""Chiu et al.'s Tables II and III, and GDMIL against patch tuning over four seeds, from one extraction.

python -m benchmarks.chiu_tables [--only seeds|II|III] [--encoder NAME]      reduced: synthetic smears, a small ResNet
python -m benchmarks.chiu_tables --slides DIR --table FILE --label CEBPA --label FLT3 [--selector DIR] --out DIR

Finished runs are kept in --out, so an interrupted benchmark goes on where it stopped.
"""

import argparse
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from featcache.commands.extract import extract
from featcache.commands.fit_mil import fit_mil
from featcache.mil.runs.folder import RunFolder
from featcache.synthetic.slides import write_slide
from featcache.synthetic.smears import draw_smear

FOLDER = Path(__file__).parent / "data" / "chiu"
MEASURES = ("UAR", "F1", "accuracy", "AUC")
PATIENTS = 60
FIELDS = (5, 5)
FIELD = 64
# Pretrained on ImageNet. Frozen, it leaves room to be beaten on these smears, where ResNet-18 has an AUC of 96.
SMALL_ENCODER = "test_resnet.r160_in1k"
SEEDS = range(4)

GDMIL = {"finetune": "gdmil"}
METHODS: dict[str, dict[str, Any]] = {
    "Frozen": {"with_pixels": True},
    "Patch tuning": {"finetune": "patch"},
    "GDMIL": GDMIL,
}
AVERAGE_POOLING = {"finetune": "patch", "head": "mean"}  # a row of Table II for each encoder; the rest use the last
TABLE_II: dict[str, dict[str, Any]] = {
    "{} + ABMIL": {"finetune": "patch", "head": "abmil"},
    "{} (frozen) + TransMIL": METHODS["Frozen"],
    "{} + TransMIL": METHODS["Patch tuning"],
    "GDMIL": GDMIL,
}
TABLE_III: dict[str, dict[str, Any]] = {
    "GDMIL": GDMIL,
    "Focus > 60": GDMIL | {"min_focus": 60},
    "Coverage > 0.3": GDMIL | {"min_coverage": 0.3},
    "Without the 15% nearest the edge": GDMIL | {"drop_edge": 0.15},
    "Score > 0.7": GDMIL | {"score_threshold": 0.7},
    "Spatial order": GDMIL | {"spatial_order": True},
}


@dataclass(frozen=True)
class Study:
    slides: Path
    table: Path
    labels: list[str]
    out: Path
    encoders: tuple[str, ...] = ("inception-v3", "xception")
    patch_size: int = 512
    selector: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def extract(self) -> None:
        result = extract(
            self.slides, cache=self.out / "cache", encoder=self.encoders, tissue="smear", mpp=0.5,
            patch_size=self.patch_size, keep_pixels="100", selector=self.selector,
        )  # fmt: skip
        if result.failures:
            raise SystemExit(f"slides failed: {result.failures}")

    def percentages(self, encoder: str, options: dict[str, Any], label: str) -> dict[str, float]:
        """The measures of the pooled out-of-sample scores of one cell of a table."""
        options = {"seed": 0} | options
        name = "-".join([encoder, label, *(f"{key}={value}" for key, value in options.items())])
        run = RunFolder(self.out / "runs" / name)
        if not run.finished:
            fit_mil(
                self.out / "cache", features=encoder, table=self.table, label=label, out=run.path, preset="chiu",
                **self.settings | options,
            )  # fmt: skip
        return {measure: 100 * run.metrics()["pooled"][measure] for measure in MEASURES}


def reduced(out: Path) -> Study:
    """A third of the patients have the mutation, which shows in a quarter of their sharp, cell-rich patches."""
    table = pd.DataFrame({"patient_id": [f"smear-{number:02}" for number in range(PATIENTS)]})
    table["mutation"] = (table.index % 3 == 0).astype(int)
    for seed, (patient, mutated) in enumerate(table.itertuples(index=False)):
        if not (path := out / "slides" / f"{patient}.svs").exists():
            write_slide(path, draw_smear(*FIELDS, field=FIELD, seed=seed, mutated=mutated)[0], downsamples=(1, 4))
    table.to_csv(out / "table.csv", index=False)
    settings = {"epochs": 15, "dropout": 0.0}
    return Study(out / "slides", out / "table.csv", ["mutation"], out, (SMALL_ENCODER,), FIELD, settings=settings)


def print_table(title: str, study: Study, rows: dict[str, tuple[str, dict[str, Any]]]) -> None:
    columns = [f"{label} {measure}" for label in study.labels for measure in MEASURES]
    print(f"\n| {title} | {' | '.join(columns)} |\n{'| --- ' * (1 + len(columns))}|")
    for name, (encoder, options) in rows.items():
        values = [value for label in study.labels for value in study.percentages(encoder, options, label).values()]
        print(f"| {name} | {' | '.join(f'{value:.1f}' for value in values)} |", flush=True)


def print_seeds(study: Study, label: str) -> None:
    """Each method's AUC with TransMIL. A seed gives all the same splits, and the last two the same first round."""
    columns = [*(f"Seed {seed}" for seed in SEEDS), "Mean"]
    print(f"\n| AUC for {label} | {' | '.join(columns)} |\n{'| --- ' * (1 + len(columns))}|")
    for name, options in METHODS.items():
        aucs = [study.percentages(study.encoders[-1], options | {"seed": seed}, label)["AUC"] for seed in SEEDS]
        print(f"| {name} | {' | '.join(f'{auc:.1f}' for auc in [*aucs, fmean(aucs)])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("--slides", "--table", "--selector"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--label", action="append")
    parser.add_argument("--out", type=Path, default=FOLDER)
    parser.add_argument("--only", choices=["seeds", "II", "III"])
    parser.add_argument("--encoder", action="append")
    given = parser.parse_args()
    if len({given.slides is None, given.table is None, given.label is None}) > 1:
        parser.error("--slides, --table and --label go together")
    if given.slides:
        study = Study(given.slides, given.table, given.label, given.out, selector=given.selector)
    else:
        study = reduced(given.out)
        print(f"Synthetic smears: {PATIENTS} patients, patches of {FIELD} px. These are not the paper's figures.")
    if given.encoder:
        study = replace(study, encoders=tuple(given.encoder))
    study.extract()
    encoder = study.encoders[-1]
    if given.only in (None, "seeds"):
        for label in study.labels:
            print_seeds(study, label)
    if given.only in (None, "II"):
        pooled = {f"{name} + average pooling": (name, AVERAGE_POOLING) for name in study.encoders}
        print_table(
            "Table II", study, pooled | {name.format(encoder): (encoder, options) for name, options in TABLE_II.items()}
        )
    if given.only in (None, "III"):
        print_table("Table III", study, {name: (encoder, options) for name, options in TABLE_III.items()})


if __name__ == "__main__":
    main()
