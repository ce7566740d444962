"""The unit of time, and the horizons at which predictions of survival are judged."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featcache_stats.api import CompareOptions, TimeUnit
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import UsageError
from featcache_stats.comparison.notes import Notes
from featcache_stats.outcomes import Outcome, Survival

DAYS: dict[TimeUnit, float] = {"days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}
USUAL_YEARS = (1, 3, 5)
FEWEST_EACH_SIDE = 10  # events before a default horizon, and patients followed beyond it
MAX_HORIZONS = 10

_UNIT_NAMES: dict[TimeUnit, str] = {
    "days": r"(?<![a-z])days?(?![a-z])|^(os|dss|dfi|pfi)\.time$",  # the second is TCGA-CDR's
    "weeks": r"(?<![a-z])weeks?(?![a-z])",
    "months": r"(?<![a-z])months?(?![a-z])",
    "years": r"(?<![a-z])(years?|yrs?)(?![a-z])",
}


@dataclass(frozen=True)
class Clock:
    """The time column's unit, if known, and the horizons in that unit by their labels."""

    unit: TimeUnit | None
    horizons: dict[str, float]

    @property
    def times(self) -> Floats:
        return np.array(list(self.horizons.values()), float)

    def times_in(self, unit: TimeUnit | None, notes: Notes) -> Floats:
        """The horizons in another cohort's unit."""
        if unit and self.unit:
            return self.times * DAYS[self.unit] / DAYS[unit]
        if self.horizons:
            notes.add("Times are taken to be in the reference's unit; give both comparisons --time-unit to be sure.")
        return self.times


def read_clock(options: CompareOptions, outcome: Outcome) -> Clock:
    """The unit of time, and the horizons that the user typed."""
    if not isinstance(outcome, Survival):
        if options.horizon or options.time_unit:
            raise UsageError("--horizon and --time-unit go with a survival outcome")
        return Clock(None, {})
    if len(options.horizon) > MAX_HORIZONS:
        raise UsageError(f"give at most {MAX_HORIZONS} horizons")
    column = str(outcome.options.time)
    named = (unit for unit, pattern in _UNIT_NAMES.items() if re.search(pattern, column.lower()))
    unit = options.time_unit or next(named, None)
    horizons = (_horizon(each, unit, column) for each in options.horizon)
    return Clock(unit, dict(sorted(horizons, key=lambda pair: pair[1])))


def within_follow_up(clock: Clock, outcome: Outcome, notes: Notes) -> Clock:
    """Keep the horizons at which these patients can be judged, or else choose some."""
    if not isinstance(outcome, Survival):
        return clock
    column, first, last = str(outcome.options.time), outcome.time[outcome.event].min(), outcome.time.max()
    kept = {label: time for label, time in clock.horizons.items() if first <= time < last}
    for label, time in clock.horizons.items():
        if label not in kept:
            fault, limit = ("before the first event", first) if time < first else ("past the last follow-up", last)
            limit_label, _ = _horizon(f"{limit:g}", clock.unit, column)
            notes.add(f"The horizon of {label} is {fault}, at {limit_label}, so it is left out.")
    return Clock(clock.unit, kept or dict(_usual(outcome, clock.unit, column)))


def _usual(outcome: Survival, unit: TimeUnit | None, column: str) -> Sequence[tuple[str, float]]:
    """Those of 1, 3 and 5 years that the follow-up supports, or else about the median time of the events."""
    event_times = outcome.time[outcome.event]
    supported = [
        (label, time)
        for label, time in (_horizon(f"{years}y", unit, column) for years in (USUAL_YEARS if unit else ()))
        if min((event_times <= time).sum(), (outcome.time > time).sum()) >= FEWEST_EACH_SIDE
    ]
    median = float(f"{np.median(event_times):.2g}")
    usable = median > 0 and event_times.min() <= median < outcome.time.max()
    return supported or ([_horizon(f"{median:g}", unit, column)] if usable else [])


def _horizon(typed: str, unit: TimeUnit | None, column: str) -> tuple[str, float]:
    parsed = re.fullmatch(r"(\d*\.?\d+(?:e[+-]\d+)?) *([a-z]*)", typed.strip().lower())
    own = next((each for each in DAYS if each.startswith(parsed[2])), None) if parsed and parsed[2] else unit
    if not parsed or (parsed[2] and own is None):
        raise UsageError(f'--horizon "{typed}": write a positive number, or one with a unit such as 36m or 5y')
    value = float(parsed[1])
    if own is None:
        return f'{value:g} (in the unit of "{column}")', value
    if unit is None:
        raise UsageError(f'--horizon {typed}: say with --time-unit what the unit of "{column}" is')
    return f"{value:g} {own.removesuffix('s') if value == 1 else own}", round(value * DAYS[own] / DAYS[unit], 9)
