"""The study's page: each outcome's runs in order, and what choosing among them is worth."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featcache.mil.folder import RunFolder
from featcache.study.stamps import content_hash
from featcache.study.steps import Compare, Fit, StampedStep
from featcache_stats.clinical.patients import read_patients
from featcache_stats.clinical.tables import read_table, write_table
from featcache_stats.coding import read_outcomes
from featcache_stats.common.arrays import Floats
from featcache_stats.common.pages import write_page
from featcache_stats.common.run_files import METRICS, SPLITS
from featcache_stats.outcomes import Outcome
from featcache_stats.scores import read_scores

CHOICE = "chosen in each split"


def _test_scores(run: Path, columns: Sequence[str]) -> pd.DataFrame:
    table = read_table(run / SPLITS)
    table = table.rows(table.text("role") == "test")
    keys = {"split": table.numbers("split").astype(int), "patient_id": table.text("patient_id")}
    return pd.DataFrame(keys | {name: table.numbers(name) for name in columns})


def chosen_scores(runs: Sequence[Path], columns: Sequence[str]) -> tuple[pd.DataFrame, list[int]]:
    """Let each split take the run that did best on its own validation patients, and pool the test scores.

    The runs must share their splits. Also returns how many splits chose each.
    """
    results = [RunFolder(run).read_json(METRICS)["splits"] for run in runs]
    validation = np.array([[split["validation"] for split in each] for each in results], dtype=float)
    best = np.nan_to_num(validation, nan=-np.inf).argmax(axis=0)
    tests = [_test_scores(run, columns) for run in runs]
    taken = pd.concat(each[best[each["split"] - 1] == index] for index, each in enumerate(tests))
    return taken.groupby("patient_id")[list(columns)].mean(), np.bincount(best, minlength=len(runs)).tolist()


def _sharing_splits(fits: Sequence[Fit]) -> list[Fit]:
    """Find the largest group of runs with the same patients in the same splits, without looking at any result."""
    groups: dict[tuple[str, str], list[Fit]] = {}
    for fit in fits:
        data = RunFolder(fit.folder).settings()["data"]
        groups.setdefault((data["patients"], data["splits"]), []).append(fit)
    return max(groups.values(), key=len)


def _aligned(scores: pd.DataFrame, outcome: Outcome) -> Floats:
    values = scores.loc[outcome.patients].to_numpy(float)
    return values if outcome.score_classes else values[:, 0]


def _rank(name: str, fits: Sequence[Fit]) -> dict[str, Any]:
    from featcache_stats.ranking import rank_scores

    (outcome,) = read_outcomes(read_patients(fits[0].options), fits[0].options)
    scores = {fit.name: read_scores(fit.folder).values(outcome) for fit in fits}
    for each in scores.values():
        outcome = outcome.only(each.index, "not scored by every run")
    ranked = rank_scores(outcome, {run: _aligned(each, outcome) for run, each in scores.items()})
    rivals, choice, wins = _sharing_splits(fits), None, {}
    if len(rivals) > 1:
        pooled, counts = chosen_scores([fit.folder for fit in rivals], list(scores[fits[0].name].columns))
        alone = rank_scores(outcome, {CHOICE: _aligned(pooled, outcome)})
        choice = alone[["score", "value", "value_low", "value_high"]].iloc[0].to_dict()
        wins = {fit.name: count for fit, count in zip(rivals, counts, strict=True)}
    rows = [row | {"chosen_by": wins.get(row["score"])} for row in ranked.to_dict("records")]
    return {"name": name, "metric": outcome.metric_name, "patients": len(outcome), "rows": rows, "choice": choice}


@dataclass(frozen=True, eq=False)
class Rank(StampedStep):
    fits: Sequence[Fit]
    comparisons: Sequence[Compare]

    kind = "rank"

    def _reports(self) -> list[dict[str, Any]]:
        return [
            {
                "name": each.name,
                "run": getattr([*each.scores.values()][-1], "name", None),
                "link": each.stamp.output.relative_to(self.stamp.output.parent).joinpath("report.html").as_posix(),
                "finding": each.stamp.summary,
            }
            for each in self.comparisons
        ]

    def inputs(self) -> dict[str, Any]:
        return {"the runs": {fit.name: content_hash(fit.folder) for fit in self.fits}, "the reports": self._reports()}

    def make(self) -> str:
        names = dict.fromkeys(fit.outcome for fit in self.fits)
        outcomes = [_rank(name, [fit for fit in self.fits if fit.outcome == name]) for name in names]
        rows = [
            {"outcome": each["name"], "metric": each["metric"], "n": each["patients"], **row}
            for each in outcomes
            for row in [*each["rows"], *([each["choice"]] if each["choice"] else [])]
        ]
        page = self.stamp.output
        write_table(page.with_name("ranking.csv"), pd.DataFrame(rows).rename(columns={"score": "run"}))
        template = Path(__file__).with_name("ranking.html")
        write_page(page, template, title=f"Study: {self.name}", outcomes=outcomes, reports=self._reports())
        return ""
