"""A time to an event."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from featcache_stats import metrics
from featcache_stats.clinical.patients import PatientTable, merged
from featcache_stats.common.arrays import Flags, Floats, Ints
from featcache_stats.common.errors import DataError
from featcache_stats.metrics.incidence import censoring_weights, cumulative_incidence
from featcache_stats.metrics.predictions import Horizon, Measure, Prediction
from featcache_stats.models.cox import Cox
from featcache_stats.options import OutcomeOptions, TimeUnit
from featcache_stats.outcomes.base import Endpoint, Outcome, numbered, stated
from featcache_stats.outcomes.time_axis import DAYS, FollowUp, TimeAxis, unit_in_name
from featcache_stats.resampling import Interval

# TCGA-CDR has these in days. Many users keep the names when they convert to months or years.
CDR_TIMES = ("os.time", "dss.time", "dfi.time", "pfi.time")


@dataclass(frozen=True, eq=False)
class Survival(Outcome):
    """`values` is (n, 2): the time, and 1 for the event. A score is a risk."""

    kind = "survival"
    loss = "cox"
    metric_name = "C-index"
    by_rank = True
    max_strata = 10_000

    @property
    def time(self) -> Floats:
        return self.values[:, 0]

    @property
    def event(self) -> Flags:
        return self.values[:, 1] == 1

    @property
    def status(self) -> Ints:
        """With the codes of `metrics.incidence`."""
        return self.event.astype(np.int64)

    @property
    def events(self) -> int:
        return int(self.event.sum())

    @property
    def follow_up(self) -> FollowUp:
        return FollowUp(self.time, self.status)

    @property
    def subject(self) -> str:
        return "the time to the event"

    @property
    def definition(self) -> str:
        options = self.options
        others = f" (“{options.follow_up}” for patients without the event)" if options.follow_up else ""
        value = f" (the value {options.event_value})" if options.event_value else ""
        return f"the time in “{options.time}”{others} to the event in “{options.event}”{value}"

    def sign_of(self, predicts: Endpoint | None) -> int:
        """The risk of one endpoint is a risk of any other."""
        return int(predicts is None or predicts.kind == self.kind)

    def fold_keys(self) -> tuple[Ints, Floats]:
        return (~self.event).astype(np.int64), self.time

    def counts(self) -> dict[str, int]:
        return {"events": self.events}

    def quantities(self) -> dict[str, Floats]:
        return {"time to the event or last contact": self.time}

    def groups(self) -> dict[str, Flags]:
        return {"Event": self.event, "Censored": ~self.event}

    def model(self) -> Cox:
        return Cox(self.values, self.strata_codes)

    def predictors(self) -> Floats:
        """White and Royston's: for each cause, its indicator and the Nelson-Aalen hazard at the patient's time."""
        place = np.unique(self.time, return_inverse=True)[1]
        at_risk = np.bincount(place)[::-1].cumsum()[::-1]
        columns = []
        for cause in self.causes():
            happened = cause.values[:, 1]
            columns += [happened, (np.bincount(place, happened) / at_risk).cumsum()[place]]
        return np.column_stack(columns)

    def weighted_metric(self, scores: Floats, weights: Floats) -> Floats:
        return metrics.c_index(self.time, self.event, scores, weights, self.strata_codes)

    def time_axis(self, horizons: Sequence[str], unit: TimeUnit | None) -> TimeAxis:
        column = str(self.options.time)
        if unit is None and column.lower() in CDR_TIMES and self.time.max() > DAYS["years"]:
            unit = "days"
        return TimeAxis.read(column, horizons, unit)

    def within_follow_up(self, axis: TimeAxis, note: Callable[[str], None]) -> TimeAxis:
        return axis.within(self.follow_up, note)

    def horizons(self, axis: TimeAxis) -> list[Horizon]:
        return [
            Horizon(label, time, self.event & (self.time <= time), censoring_weights(self.time, self.status, time))
            for label, time in axis.horizons.items()
        ]

    def observed_risk(self, horizon: Horizon) -> Interval:
        return cumulative_incidence(self.time, self.status).at(horizon.time)

    def _further_measures(
        self, prediction: Prediction, horizons: Sequence[Horizon], weights: Floats
    ) -> Iterator[Measure]:
        rank = metrics.survival_rank(self.time, self.event)
        for horizon in horizons:
            cases = weights * horizon.happened * horizon.weights**2
            uno = metrics.concordance(rank, prediction.scores, cases, weights, self.strata_codes)
            yield Measure(f"Uno's C-index up to {horizon.label}", uno)
            yield self._auc(prediction.scores, horizon, weights)

    def _auc(self, scores: Floats, horizon: Horizon, weights: Floats) -> Measure:
        values = metrics.auc(horizon.happened, scores, weights * horizon.weights, self.strata_codes)
        return Measure(f"AUC{horizon.at}", values)


def read_survival(table: PatientTable, options: OutcomeOptions, event: pd.Series, competing: pd.Series) -> Survival:
    """Read the times of the patients who have a status: whether they had the `event`, or a `competing` one."""
    time_column = str(options.time)
    time = table.numbers(time_column)[event.index]
    in_time_column = event | (competing & time.notna())
    if options.follow_up:
        _require_one_unit(time_column, options.follow_up)
        time = time.where(in_time_column, table.numbers(options.follow_up)[event.index])
    stated(table, time_column, time)
    _require_times_of_both(table, options, time[in_time_column], time[~in_time_column])
    excluded = merged(
        table.excluded,
        table.lacking(str(options.event), table.patients.difference(event.index)),
        table.lacking(time_column, time.index[time.isna() & event]),
        table.lacking(options.follow_up or time_column, time.index[time.isna() & ~event]),
        {"a negative time": list(time.index[time < 0])},
    )
    usable = time >= 0
    values = np.column_stack([time[usable], event[usable]]).astype(float)
    return Survival(str(options.event), time.index[usable], values, options, excluded)


def _require_one_unit(time_column: str, follow_up_column: str) -> None:
    unit = unit_in_name(time_column)
    follow_up_unit = unit_in_name(follow_up_column)
    if unit and follow_up_unit and unit != follow_up_unit:
        raise DataError(
            f'by their names, "{time_column}" is in {unit} and "{follow_up_column}" in {follow_up_unit}; '
            "give --time and --follow-up in one unit"
        )


def _require_times_of_both(table: PatientTable, options: OutcomeOptions, ended: pd.Series, censored: pd.Series) -> None:
    """Leaving out most of the patients of one status, and not of the other, would bias every result."""

    def refusal(column: str | None, times: pd.Series, which: str, advice: str) -> DataError:
        return DataError(
            f"{table.describe(str(column))} is empty for {times.isna().sum():,} of the {len(times):,} patients "
            f"{which} the event; {advice}"
        )

    if 2 * censored.notna().mean() < ended.notna().mean():
        advice = "name the column of their times with --follow-up"
        raise refusal(options.follow_up or options.time, censored, "without", advice)
    if 2 * ended.notna().mean() < censored.notna().mean():
        advice = "name the column of their times with --time, and that of the other patients with --follow-up"
        raise refusal(options.time, ended, "with", advice)


def survival_of(time: ArrayLike, event: ArrayLike) -> Survival:
    """The outcome of patients who come as arrays of times and of whether the event happened."""
    values = np.column_stack([np.asarray(time, float), np.asarray(event, float)])
    if not (np.isfinite(values).all() and (values[:, 0] >= 0).all() and np.isin(values[:, 1], (0, 1)).all()):
        raise DataError("each patient needs a time of 0 or more, and an event that is true or false")
    return Survival("event", numbered(len(values)), values, OutcomeOptions(time="time", event="event"), {})
