"""Chiu et al.'s Tables II and III, from one extraction.

python -m benchmarks.chiu_tables [--only II|III]      reduced: synthetic smears and ResNet-18, 15 CPU-minutes
python -m benchmarks.chiu_tables --slides DIR --table FILE --label CEBPA --label FLT3 [--selector DIR] --out DIR

Finished runs are kept in --out, so an interrupted benchmark goes on where it stopped.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path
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

GDMIL = {"finetune": "gdmil"}
AVERAGE_POOLING = {"finetune": "patch", "head": "mean"}  # a row of Table II for each encoder; the rest use the last
TABLE_II: dict[str, dict[str, Any]] = {
    "{} + ABMIL": {"finetune": "patch", "head": "abmil"},
    "{} (frozen) + TransMIL": {"with_pixels": True},
    "{} + TransMIL": {"finetune": "patch"},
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
    settings = {"patch_epochs": 4, "epochs": 15, "dropout": 0.0}
    return Study(out / "slides", out / "table.csv", ["mutation"], out, ("resnet18",), FIELD, settings=settings)


def print_table(title: str, study: Study, rows: dict[str, tuple[str, dict[str, Any]]]) -> None:
    columns = [f"{label} {measure}" for label in study.labels for measure in MEASURES]
    print(f"\n| {title} | {' | '.join(columns)} |\n{'| --- ' * (1 + len(columns))}|")
    for name, (encoder, options) in rows.items():
        values = [value for label in study.labels for value in study.percentages(encoder, options, label).values()]
        print(f"| {name} | {' | '.join(f'{value:.1f}' for value in values)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("--slides", "--table", "--selector"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--label", action="append")
    parser.add_argument("--out", type=Path, default=FOLDER)
    parser.add_argument("--only", choices=["II", "III"])
    given = parser.parse_args()
    if len({given.slides is None, given.table is None, given.label is None}) > 1:
        parser.error("--slides, --table and --label go together")
    if given.slides:
        study = Study(given.slides, given.table, given.label, given.out, selector=given.selector)
    else:
        study = reduced(given.out)
        print(f"Synthetic smears: {PATIENTS} patients, patches of {FIELD} px. These are not the paper's figures.")
    study.extract()
    encoder = study.encoders[-1]
    if given.only != "III":
        pooled = {f"{name} + average pooling": (name, AVERAGE_POOLING) for name in study.encoders}
        print_table(
            "Table II", study, pooled | {name.format(encoder): (encoder, options) for name, options in TABLE_II.items()}
        )
    if given.only != "II":
        print_table("Table III", study, {name: (encoder, options) for name, options in TABLE_III.items()})


if __name__ == "__main__":
    main()
