"""The study's page: each outcome's runs in order, and what choosing among them is worth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from featcache.mil.runs.folder import RunFolder
from featcache.study.findings import findings, with_holm
from featcache.study.stamps import content_hash
from featcache.study.steps import Compare, Fit, StampedStep
from featcache_stats.clinical.patients import read_patients
from featcache_stats.clinical.tables import read_table, write_table
from featcache_stats.common.arrays import Floats
from featcache_stats.common.deferred import deferred
from featcache_stats.common.outputs import OutputKind, head_matches
from featcache_stats.common.pages import write_page
from featcache_stats.common.run_files import SPLITS
from featcache_stats.outcomes import Outcome, read_outcomes
from featcache_stats.scores import Scores, read_scores

if TYPE_CHECKING:
    from featcache_stats import ranking
else:
    ranking = deferred("featcache_stats.ranking")

CHOICE = "chosen in each split"
_OWN_COLUMNS = ["score", "value", "value_low", "value_high"]
_RANKING_HEADER = "outcome,metric,n,run,value,value_low,value_high,difference,difference_low,difference_high,chosen_by"
_PAGE = OutputKind("a study's page", head_matches(r"<!DOCTYPE html>.*Content-Security-Policy.*<title>Study: "))
_RANKING = OutputKind("a study's ranking", head_matches(_RANKING_HEADER + "\n"))
_FINDINGS = OutputKind("a study's findings")
_FINDING_COLUMNS = ["comparison", "cohort", "outcome", "verdict", "p", "p_holm", "finding"]


def _test_scores(run: Path, columns: Sequence[str]) -> pd.DataFrame:
    table = read_table(run / SPLITS)
    table = table.rows(table.text("role") == "test")
    keys = {"split": table.numbers("split").astype(int), "patient_id": table.text("patient_id")}
    return pd.DataFrame(keys | {name: table.numbers(name) for name in columns})


def chosen_scores(runs: Sequence[Path], columns: Sequence[str]) -> tuple[pd.DataFrame, list[int]]:
    """Let each split take the run that did best on its own validation patients, and pool the test scores.

    The runs must share their splits. Also returns how many splits chose each.
    """
    results = [RunFolder(run).metrics()["splits"] for run in runs]
    validation = np.array([[split["validation"] for split in splits] for splits in results], dtype=float)
    best = np.nan_to_num(validation, nan=-np.inf).argmax(axis=0)
    tests = [_test_scores(run, columns) for run in runs]
    taken = pd.concat(test[best[test["split"] - 1] == index] for index, test in enumerate(tests))
    return taken.groupby("patient_id")[list(columns)].mean(), np.bincount(best, minlength=len(runs)).tolist()


def _sharing_splits(fits: Sequence[Fit]) -> list[Fit]:
    """Find the largest group of runs with the same patients in the same splits, without looking at any result."""
    groups: dict[tuple[str, str], list[Fit]] = {}
    for fit in fits:
        groups.setdefault(RunFolder(fit.output).split_digests(), []).append(fit)
    return max(groups.values(), key=len)


def _aligned(scores: pd.DataFrame, outcome: Outcome) -> Floats:
    values = scores.loc[outcome.patients].to_numpy(float)
    return values if outcome.score_classes else values[:, 0]


def _ranked(outcome: Outcome, runs: Mapping[str, Scores]) -> pd.DataFrame:
    """Judge each run as fit-mil does: one that was split by site, only among patients who were tested together.

    Only runs that are judged as the first is have a difference from it.
    """
    alike: dict[tuple[Any, ...], list[str]] = {}
    for name, scores in runs.items():
        alike.setdefault(() if scores.groups is None else tuple(scores.groups[outcome.patients]), []).append(name)
    tables = []
    for names in alike.values():
        values = {name: _aligned(runs[name].values(outcome), outcome) for name in names}
        tables.append(ranking.rank_scores(runs[names[0]].judged(outcome), values))
    first, *others = sorted(tables, key=lambda table: -np.nan_to_num(table["value"].iloc[0], nan=-np.inf))
    without_differences = [table[_OWN_COLUMNS] for table in others]
    return pd.concat([first, *without_differences]).sort_values("value", ascending=False, kind="stable")


def _rank(name: str, fits: Sequence[Fit]) -> dict[str, Any]:
    (outcome,) = read_outcomes(read_patients(fits[0].options), fits[0].options)
    runs = {fit.name: read_scores(fit.output) for fit in fits}
    for scores in runs.values():
        outcome = outcome.only(scores.values(outcome).index, "not scored by every run")
    ranked = _ranked(outcome, runs)
    rivals = _sharing_splits(fits)
    choice = None
    wins = {}
    if len(rivals) > 1:
        rival = runs[rivals[0].name]
        pooled, counts = chosen_scores([fit.output for fit in rivals], list(rival.values(outcome).columns))
        alone = ranking.rank_scores(rival.judged(outcome), {CHOICE: _aligned(pooled, outcome)})
        choice = alone[_OWN_COLUMNS].iloc[0].to_dict()
        wins = {fit.name: count for fit, count in zip(rivals, counts, strict=True)}
    rows = [row | {"chosen_by": wins.get(row["score"])} for row in ranked.to_dict("records")]
    return {"name": name, "metric": outcome.metric_name, "patients": len(outcome), "rows": rows, "choice": choice}


@dataclass(frozen=True, eq=False)
class Rank(StampedStep):
    fits: Sequence[Fit]
    comparisons: Sequence[Compare]

    kind = "rank"

    def _files(self) -> dict[Path, OutputKind]:
        beside = self.output.with_name
        return {self.output: _PAGE, beside("ranking.csv"): _RANKING, beside("findings.csv"): _FINDINGS}

    def inputs(self) -> dict[str, Any]:
        return {
            "the runs": {fit.name: content_hash(fit.output) for fit in self.fits},
            "the reports": findings(self.comparisons, self.output.parent),
        }

    def reasons(self) -> list[str]:
        return super().reasons() or [f"{path.name} is missing" for path in self._files() if not path.exists()]

    def make(self) -> dict[str, Any]:
        for path, kind in self._files().items():
            kind.check(path)
        page, ranking_file, findings_file = self._files()
        names = dict.fromkeys(fit.outcome for fit in self.fits)
        outcomes = [_rank(name, [fit for fit in self.fits if fit.outcome == name]) for name in names]
        rows = [
            {"outcome": outcome["name"], "metric": outcome["metric"], "n": outcome["patients"], **row}
            for outcome in outcomes
            for row in [*outcome["rows"], *([outcome["choice"]] if outcome["choice"] else [])]
        ]
        reports = with_holm(findings(self.comparisons, page.parent))
        with _RANKING.writing(ranking_file) as partial:
            write_table(partial, pd.DataFrame(rows).rename(columns={"score": "run"}))
        with _FINDINGS.writing(findings_file) as partial:
            write_table(partial, pd.DataFrame(reports, columns=_FINDING_COLUMNS))
        with _PAGE.writing(page) as partial:
            template = Path(__file__).with_name("ranking.html")
            write_page(partial, template, title=f"Study: {self.name}", outcomes=outcomes, reports=reports)
        return {}
