"""What the development cohort says about a new score: its percentile, its group and its risks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from featcache.mil.explain.scales import ScoreScale, run_scales, shown_scores
from featcache.mil.runs.folder import RunFolder
from featcache.mil.runs.percentiles import ScoreDistribution, groups_of
from featcache.mil.runs.risks import LockedModel
from featcache.mil.runs.tables import read_predictions
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.clinical.tables import read_table
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import parse
from featcache_stats.common.run_files import OUTCOMES, PREDICTIONS, SPLITS
from featcache_stats.common.spelling import spelled
from featcache_stats.options import OutcomeOptions, TimeUnit
from featcache_stats.outcomes import CompetingRisks, Endpoint, Survival

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CutOff:
    """A comparison's threshold: a score from which a patient is called positive."""

    value: float
    purpose: str
    downwards: bool = False  # the score was reversed


@dataclass(frozen=True, kw_only=True)
class Development:
    """Aggregates of a run's cohort. They hold no patient, so a packaged model stores them as they are."""

    classes: tuple[str, ...]
    scores: ScoreDistribution
    scales: tuple[ScoreScale, ...]  # of heatmaps
    survival: LockedModel | None = None  # from the score alone
    combined: LockedModel | None = None  # from a comparison
    cut_off: CutOff | None = None

    @classmethod
    def of_run(cls, folder: RunFolder, horizons: Sequence[str] = (), time_unit: TimeUnit | None = None) -> Self:
        manifest = folder.manifest()
        predictions = read_predictions(folder.path / PREDICTIONS)
        splits = read_table(folder.path / SPLITS)
        splits = splits.rows(splits.text("role") != "train")
        by_model = pd.Series(splits.numbers("score").to_numpy(), splits.text("patient_id").to_numpy())
        distribution = ScoreDistribution.of(
            predictions["score"].to_numpy(),
            by_model,
            models=float((splits.text("role") == "test").sum() / len(predictions)),
            probabilities=bool(manifest.classes),
        )
        survival = None
        if Endpoint.decode(manifest.predicts).kind == Survival.kind:
            outcome = survival_outcome(folder).among(predictions.index)
            if manifest.format_version == 1 and manifest.options.get("event_value"):
                advice = spelled("train it again with --overwrite")
                log.warning(
                    "%s does not record whether other events competed, so it gives no risks; %s", folder.path, advice
                )
            elif outcome.events:
                axis = outcome.within_follow_up(outcome.time_axis(horizons, time_unit), log.warning)
                scores = predictions["score"][outcome.patients].to_numpy()
                survival = LockedModel.of_survival(outcome, scores, axis) if axis.horizons else None
        elif horizons or time_unit:
            raise UsageError("--horizon and --time-unit go with a survival outcome")
        scales = run_scales(predictions, manifest.classes)
        return cls(classes=manifest.classes, scores=distribution, scales=scales, survival=survival)

    def place(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Give the `percentile`, the `group`, any call and any risks for rows of an ensemble's scores."""
        percentiles = self.scores.percentiles(scores["score"], scores["models"])
        groups = scores["likeliest"] if len(self.classes) > 2 else groups_of(percentiles)
        placed = pd.DataFrame({"percentile": percentiles.round(2), "group": groups}, scores.index)
        if cut_off := self.cut_off:
            placed["cut_off"] = cut_off.value
            placed["positive"] = (np.less_equal if cut_off.downwards else np.greater_equal)(
                scores["score"], cut_off.value
            )
        if self.survival:
            equivalents = self.scores.equivalents(scores["score"], scores["models"])
            risks = self.survival.predict(pd.DataFrame({"score": equivalents}))
            placed = placed.join(risks.set_axis(scores.index))
        return placed

    def combine(self, scores: pd.DataFrame, table: PatientTable) -> pd.DataFrame:
        """Give the combined model's predictions for scores that are indexed by patient."""
        assert self.combined is not None
        return self.combined.predict(scores[list(shown_scores(self.classes))], table).add_prefix("combined_")


def survival_outcome(folder: RunFolder) -> Survival:
    """Read back the times and events that a run was trained on."""
    options = parse(OutcomeOptions, folder.manifest().outcome)
    table = read_table(folder.path / OUTCOMES)
    patients = pd.Index(table.text("patient_id"), dtype=object)
    values = np.array([text.split() for text in table.text("observed")], float)
    if not table.find("competing"):
        return Survival(str(options.event), patients, values, options, {})
    competing = table.numbers("competing").to_numpy() == 1
    return CompetingRisks(str(options.event), patients, values, options, {}, competing, ())
