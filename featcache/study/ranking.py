"""The study's page: each outcome's runs in order, and what choosing among them is worth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from featcache.study.choice import Choice, chosen_folder, sharing_splits
from featcache.study.findings import findings, with_holm
from featcache.study.rivals import aligned, read_runs, scored_by_all
from featcache.study.stamps import content_hash
from featcache.study.steps import Compare, Fit, StampedStep
from featcache_stats.api import METHOD_VERSION
from featcache_stats.clinical.tables import write_table
from featcache_stats.common.deferred import deferred
from featcache_stats.common.outputs import OutputKind, head_matches
from featcache_stats.common.pages import interval, write_page
from featcache_stats.comparison.verdict_words import VERDICTS
from featcache_stats.outcomes import Outcome
from featcache_stats.scores import Scores

if TYPE_CHECKING:
    from featcache.study import chart
    from featcache_stats import ranking
else:
    chart = deferred("featcache.study.chart")
    ranking = deferred("featcache_stats.ranking")

CHOICE = "chosen in each split"
_OWN_COLUMNS = ["score", "value", "value_low", "value_high"]
_RANKING_HEADER = "outcome,metric,n,run,value,value_low,value_high,difference,difference_low,difference_high,chosen_by"
_PAGE = OutputKind("a study's page", head_matches(r"<!DOCTYPE html>.*Content-Security-Policy.*<title>Study: "))
_RANKING = OutputKind("a study's ranking", head_matches(_RANKING_HEADER + "\n"))
_FINDINGS = OutputKind("a study's findings")
_FINDING_COLUMNS = ["comparison", "cohort", "outcome", "verdict", "p", "p_holm", "finding"]


def _ranked(outcome: Outcome, runs: Mapping[str, Scores]) -> pd.DataFrame:
    """Judge each run as fit-mil does: one that was split by site, only among patients who were tested together.

    Only runs that are judged as the first is have a difference from it.
    """
    alike: dict[tuple[Any, ...], list[str]] = {}
    for name, scores in runs.items():
        alike.setdefault(() if scores.groups is None else tuple(scores.groups[outcome.patients]), []).append(name)
    tables = []
    for names in alike.values():
        values = {name: aligned(runs[name].values(outcome), outcome) for name in names}
        tables.append(ranking.rank_scores(runs[names[0]].judged(outcome), values))
    first, *others = sorted(tables, key=lambda table: -np.nan_to_num(table["value"].iloc[0], nan=-np.inf))
    without_differences = [table[_OWN_COLUMNS] for table in others]
    return pd.concat([first, *without_differences]).sort_values("value", ascending=False, kind="stable")


def _rank(name: str, fits: Sequence[Fit], out: Path) -> dict[str, Any]:
    cohort, runs = read_runs(fits)
    outcome = scored_by_all(cohort, runs)
    ranked = _ranked(outcome, runs)
    rivals = sharing_splits(fits)
    choice = model = None
    wins = {}
    if len(rivals) > 1:
        rival = runs[rivals[0].name]
        chosen = Choice.among([fit.output for fit in rivals], list(rival.values(outcome).columns))
        chosen.write(chosen_folder(out, name), runs[rivals[chosen.overall].name], root=out)
        own = scored_by_all(cohort, {CHOICE: rival})  # as in its report, even where another run lacks some of them
        alone = ranking.rank_scores(rival.judged(own), {CHOICE: aligned(chosen.pooled, own)})
        choice = alone[_OWN_COLUMNS].iloc[0].to_dict() | {"n": len(own)}
        model = rivals[chosen.overall].name
        wins = {fit.name: count for fit, count in zip(rivals, chosen.wins, strict=True)}
    rows = [row | {"chosen_by": wins.get(row["score"])} for row in ranked.to_dict("records")]
    about = {"name": name, "metric": outcome.metric_name, "chance": outcome.chance, "patients": len(outcome)}
    by_site = any(scores.groups is not None for scores in runs.values())
    return about | {"rows": rows, "choice": choice, "model": model, "by_site": by_site}


def _with_external(outcome: dict[str, Any], reports: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Add each run's own metric in each external cohort."""
    found = [
        report for report in reports if report["cohort"] and report["outcome"] == outcome["name"] and report["alone"]
    ]
    rows = [
        row | {"external": {report["cohort"]: report["alone"] for report in found if report["run"] == row["score"]}}
        for row in outcome["rows"]
    ]
    return outcome | {"rows": rows, "cohorts": list(dict.fromkeys(name for row in rows for name in row["external"]))}


@dataclass(frozen=True, eq=False)
class Rank(StampedStep):
    fits: Sequence[Fit]
    comparisons: Sequence[Compare]
    fair: Sequence[Compare]  # of the chosen scores, for the outcomes that turn out to have them

    kind = "rank"

    def _files(self) -> dict[Path, OutputKind]:
        beside = self.output.with_name
        return {self.output: _PAGE, beside("ranking.csv"): _RANKING, beside("findings.csv"): _FINDINGS}

    def inputs(self) -> dict[str, Any]:
        return {
            "the method": METHOD_VERSION,
            "the runs": {fit.name: content_hash(fit.output) for fit in self.fits},
            "the reports": findings(self.comparisons, self.output.parent),
        }

    def reasons(self) -> list[str]:
        reported = [step for step in self.fair if step.outcome in self.stamp.facts.get("chosen", ())]
        missing = [f"{path.name} is missing" for path in self._files() if not path.exists()]
        stale = [f"chosen/{step.outcome}/{step.name} is out of date" for step in reported if step.reasons()]
        return super().reasons() or missing or stale

    def make(self) -> dict[str, Any]:
        for path, kind in self._files().items():
            kind.check(path)
        page, ranking_file, findings_file = self._files()
        names = dict.fromkeys(fit.outcome for fit in self.fits)
        outcomes = [_rank(name, [fit for fit in self.fits if fit.outcome == name], page.parent) for name in names]
        rows = [
            {"outcome": outcome["name"], "metric": outcome["metric"], "n": outcome["patients"], **row}
            for outcome in outcomes
            for row in [*outcome["rows"], *([outcome["choice"]] if outcome["choice"] else [])]
        ]
        reports = with_holm(findings(self.comparisons, page.parent))
        chosen = {outcome["name"]: outcome for outcome in outcomes if outcome["choice"]}
        fair = [step for step in self.fair if step.outcome in chosen]
        for step in fair:
            if step.reasons():
                step.run()
        shown = [_with_external(outcome, reports) for outcome in outcomes]
        context = {
            "outcomes": [outcome | {"chart": chart.chart_address(outcome)} for outcome in shown],
            "reports": reports,
            "fair_reports": findings(fair, page.parent),
            "verdicts": VERDICTS,
        }
        with _RANKING.writing(ranking_file) as partial:
            write_table(partial, pd.DataFrame(rows).rename(columns={"score": "run"}))
        with _FINDINGS.writing(findings_file) as partial:
            write_table(partial, pd.DataFrame(reports, columns=_FINDING_COLUMNS))
        with _PAGE.writing(page) as partial:
            template = Path(__file__).with_name("ranking.html")
            write_page(partial, template, title=f"Study: {self.name}", **context)
        figures = [f"{name} {found['metric']} {interval(found['choice'], 'value')}" for name, found in chosen.items()]
        return {"chosen": list(chosen), "summary": f"{CHOICE}, {'; '.join(figures)}" if figures else ""}
