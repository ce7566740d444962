"""A time to an event that other events, such as death from another cause, can prevent."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from featcache_stats.common.arrays import Flags, Floats, Ints
from featcache_stats.metrics.incidence import CENSORED, COMPETING
from featcache_stats.metrics.predictions import Horizon, Measure, Prediction
from featcache_stats.outcomes.base import Outcome
from featcache_stats.outcomes.statuses import listed
from featcache_stats.outcomes.survival import Survival

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class CompetingRisks(Survival):
    """Training, the model and the C-index are about the cause-specific hazard, so `values` are those of `Survival`.

    Every risk is a cumulative incidence, in which a patient with a competing event will never have the event.
    """

    competing: Flags
    competing_names: tuple[str, ...]

    @classmethod
    def of(cls, survival: Survival, competing: pd.Series, names: list[str]) -> Survival:
        flags = competing[survival.patients].to_numpy(bool)
        if not flags.any():
            return survival
        log.info('"%s": %s competes with the event; --censored-value changes that', survival.name, listed(names))
        return cls(
            survival.name, survival.patients, survival.values, survival.options, survival.excluded, flags, tuple(names)
        )

    def take(self, rows: Ints | Flags) -> Self:
        return replace(super().take(rows), competing=self.competing[rows])

    @property
    def status(self) -> Ints:
        return np.where(self.competing, COMPETING, super().status)

    @property
    def definition(self) -> str:
        return (
            f"{super().definition}, with {listed(list(self.competing_names))} as a competing event. Hazards and the "
            "C-index are cause-specific, and every risk is a cumulative incidence"
        )

    def groups(self) -> dict[str, Flags]:
        return {"Event": self.event, "Competing event": self.competing, "Censored": self.status == CENSORED}

    def causes(self) -> tuple[Outcome, ...]:
        if not self.competing.any():
            return (self,)
        values = np.column_stack([self.time, self.competing]).astype(float)
        return self, Survival(self.name, self.patients, values, self.options, {}, stratum=self.stratum)

    def _further_measures(
        self, prediction: Prediction, horizons: Sequence[Horizon], weights: Floats
    ) -> Iterator[Measure]:
        """The hazard of one cause does not fix the order of the risks, so the risks are ranked where there are any."""
        for index, horizon in enumerate(horizons):
            yield self._auc(self.ranking_at(prediction, index), horizon, weights)

    def ranking_at(self, prediction: Prediction, horizon: int) -> Floats:
        return prediction.risks[:, horizon] if prediction.risks.size else prediction.scores
