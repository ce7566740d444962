"""Taking the combined clinical model and the threshold from a comparison of a run's scores."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from featcache.mil.explain.scales import log_odds
from featcache.mil.runs.development import CutOff
from featcache.mil.runs.percentiles import coarse
from featcache.mil.runs.risks import LockedModel, without_times
from featcache.mil.runs.run import TrainedRun
from featcache_stats.clinical.cells import name_key
from featcache_stats.clinical.tables import read_table
from featcache_stats.common.errors import DataError
from featcache_stats.comparison.reference import SCORE, Reference, digests
from featcache_stats.outcomes import Endpoint, Survival, numeric_of
from featcache_stats.outcomes.time_axis import TimeAxis

log = logging.getLogger(__name__)

_FINDINGS = ("n", "model_without", "model_with", "gain", "gain_low", "gain_high", "p_value")


@dataclass(frozen=True)
class FinishedComparison:
    """A comparison whose score under test is known to be this run's."""

    folder: Path
    reference: Reference
    scores: pd.Series  # of the patients that it had
    reversed_from: float | None  # it tested this minus the score

    @classmethod
    def read(cls, folder: Path, run: TrainedRun) -> Self:
        reference = Reference.read(folder)
        scores = run.predictions["score"]
        id_digests = digests(replace(numeric_of(scores), patients=scores.index))
        scores = scores[[digest in reference.patients for digest in id_digests]]
        advice = f"give the comparison whose last --scores is {run.folder.path}"
        if len(scores) < len(reference.patients):
            raise DataError(f"{folder} has patients whom the run did not score; {advice}")
        if len(run.classes) > 2 and reference.classes and name_key(reference.predicts) == name_key(run.predicts):
            return cls(folder, reference, scores, None)
        if spread := reference.spreads.get(SCORE):
            for top in (None, 0.0, 1.0):
                tested = scores if top is None else top - scores
                found = [tested.mean(), tested.std(ddof=0), *tested.quantile([1 / 3, 2 / 3])]
                expected = [spread.mean, spread.deviation, *spread.tertiles]
                if np.allclose(found, expected, rtol=0, atol=1e-5 * spread.deviation):
                    return cls(folder, reference, scores, top)
        raise DataError(f"{folder} tested other scores than the run's; {advice}")

    @property
    def label(self) -> str:
        """The set of covariates that the finding is about: the largest, or the last of several as large."""
        models = self.reference.models
        return max(reversed(models), key=lambda label: len(models[label][1].terms))

    def horizons(self) -> list[str]:
        """Those at which it judged its predictions, as a user would type them."""
        path = self.folder / "tables" / "calibration.csv"
        if not path.is_file() or not (table := read_table(path)).find("horizon"):
            return []
        return list(dict.fromkeys(label.partition(" (")[0] for label in table.text("horizon") if label))

    def locked_model(self, typed_horizons: list[str]) -> LockedModel | None:
        reference = self.reference
        fitted = reference.models[self.label][1]
        if not fitted.terms:
            log.warning("%s has no covariates, so there is no combined model to package", self.folder)
            return None
        axis = TimeAxis()
        if Endpoint.decode(reference.predicts).kind == Survival.kind:
            axis = TimeAxis.read(str(reference.outcome.time), typed_horizons or self.horizons(), reference.time_unit)
            fitted = without_times(fitted, axis.times)
        spreads = {term.name: reference.spreads.get(name_key(term.name)) for term in fitted.terms}
        return LockedModel(
            predicts=reference.predicts,
            classes=reference.classes,
            horizons=axis.horizons,
            fitted=fitted,
            strata=reference.strata,
            spreads={name: (spread.mean, spread.deviation) for name, spread in spreads.items() if spread},
            reversed_from=self.reversed_from,
        )

    def cut_off(self) -> CutOff | None:
        value = self.reference.threshold
        if value is None:
            return None
        purpose = "the comparison's threshold"
        if target := self.reference.target:  # then it is one patient's score
            purpose = f"picked for a {target.measure} of {target.value:g}"
            is_probability = self.scores.between(0, 1).all()
            value = (
                float(expit(coarse(float(log_odds(value)), 0.1)))
                if is_probability
                else coarse(value, self.scores.std())
            )
        if self.reversed_from is None:
            return CutOff(value=value, purpose=purpose)
        return CutOff(value=self.reversed_from - value, purpose=purpose, downwards=True)

    def finding(self) -> dict[str, Any]:
        """The main row of comparison.csv, as far as the version that wrote it has the columns."""
        path = self.folder / "comparison.csv"
        if not path.is_file():
            return {}
        table = read_table(path)
        table = table.rows(table.text("covariates") == self.label)
        numbers = {name: table.numbers(name).dropna() for name in _FINDINGS if table.find(name)}
        found: dict[str, Any] = {name: float(values.iloc[0]) for name, values in numbers.items() if len(values)}
        if found and table.find("verdict"):
            found["verdict"] = table.text("verdict").iloc[0]
        return found
