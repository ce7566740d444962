"""The runs of one outcome, judged on the same patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from featcache.mil.runs.folder import RunFolder
from featcache.study.steps import Fit
from featcache_stats.clinical.patients import read_patients
from featcache_stats.common.arrays import Floats
from featcache_stats.outcomes import Outcome, read_outcomes
from featcache_stats.scores import Scores, read_scores


def aligned(scores: pd.DataFrame, outcome: Outcome) -> Floats:
    values = scores.loc[outcome.patients].to_numpy(float)
    return values if outcome.score_classes else values[:, 0]


def read_runs(fits: Sequence[Fit]) -> tuple[Outcome, dict[str, Scores]]:
    """Give the outcome of all the cohort's patients, and each run's scores by its name."""
    (outcome,) = read_outcomes(read_patients(fits[0].options), fits[0].options)
    return outcome, {fit.name: read_scores(fit.output) for fit in fits}


def scored_by_all(outcome: Outcome, runs: Mapping[str, Scores]) -> Outcome:
    for scores in runs.values():
        outcome = outcome.only(scores.values(outcome).index, "not scored by every run")
    return outcome


@dataclass(frozen=True, eq=False)
class Rivals:
    """Ask only once the fits have had their turn. One that failed holds up no other run's report."""

    fits: Sequence[Fit]

    @cached_property
    def _metrics(self) -> dict[str, float]:
        finished = [fit for fit in self.fits if RunFolder(fit.output).finished]
        folders = {fit.name: RunFolder(fit.output) for fit in finished}
        if len({folder.split_digests()[0] for folder in folders.values()}) < 2:  # each run's own figure will do
            return {name: folder.metrics()["value"] for name, folder in folders.items()}
        outcome, runs = read_runs(finished)
        outcome = scored_by_all(outcome, runs)
        return {name: run.judged(outcome).metric(aligned(run.values(outcome), outcome)) for name, run in runs.items()}

    def led_by(self, fit: Fit) -> int | None:
        """The number of runs, if this one ranks first among several."""
        metrics = pd.Series(self._metrics, dtype=float).fillna(-np.inf)
        return len(metrics) if len(metrics) > 1 and metrics.idxmax() == fit.name else None
