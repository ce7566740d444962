"""The unit of time, and the horizons at which predictions of survival are judged."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.common.errors import UsageError
from featcache_stats.metrics.incidence import COMPETING, EVENT, still_followed
from featcache_stats.options import TimeUnit

DAYS: dict[TimeUnit, float] = {"days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}
USUAL_YEARS = (1, 3, 5)
FEWEST_EACH_SIDE = 10  # events before a default horizon, and patients followed beyond it
MAX_HORIZONS = 10

_UNIT_NAMES: dict[TimeUnit, str] = {
    "days": r"(?<![a-z])days?(?![a-z])",
    "weeks": r"(?<![a-z])weeks?(?![a-z])",
    "months": r"(?<![a-z])months?(?![a-z])",
    "years": r"(?<![a-z])(years?|yrs?)(?![a-z])",
}
_PERIOD = re.compile(r"(?<![a-z\d])\d+[ _-]?(day|week|month|year|yr)(?![a-z])")  # as in "5-year survival"


def unit_in_name(column: str) -> TimeUnit | None:
    """The unit that a name such as "OS_MONTHS" gives."""
    name = _PERIOD.sub(" ", column.lower())
    return next((unit for unit, pattern in _UNIT_NAMES.items() if re.search(pattern, name)), None)


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each patient's time, and their status with the codes of `metrics.incidence`."""

    time: Floats
    status: Ints

    @property
    def has_competing(self) -> bool:
        return bool((self.status == COMPETING).any())

    @property
    def median(self) -> float | None:
        """By the reverse Kaplan-Meier method, where it is reached."""
        times = np.sort(self.time)
        return next(iter(times[still_followed(self.time, self.status, times) <= 0.5]), None)


@dataclass(frozen=True)
class TimeAxis:
    """The time column, its unit if known, and the horizons in that unit by their labels."""

    unit: TimeUnit | None = None
    horizons: dict[str, float] = field(default_factory=dict)
    column: str = ""

    @classmethod
    def read(cls, column: str, typed: Sequence[str], unit: TimeUnit | None) -> "TimeAxis":
        if len(typed) > MAX_HORIZONS:
            raise UsageError(f"give at most {MAX_HORIZONS} horizons")
        axis = cls(unit or unit_in_name(column), column=column)
        return replace(axis, horizons=dict(sorted(map(axis._horizon, typed), key=lambda pair: pair[1])))

    @property
    def times(self) -> Floats:
        return np.array(list(self.horizons.values()), float)

    def times_in(self, unit: TimeUnit | None, note: Callable[[str], None]) -> Floats:
        """The horizons in another cohort's unit."""
        if unit and self.unit:
            return self.times * DAYS[self.unit] / DAYS[unit]
        if self.horizons:
            note("Times are taken to be in the reference's unit; give both comparisons --time-unit to be sure.")
        return self.times

    def within(self, follow_up: FollowUp, note: Callable[[str], None]) -> "TimeAxis":
        """Keep the horizons at which these patients can be judged, or else choose some."""
        first = follow_up.time[follow_up.status == EVENT].min()
        last = follow_up.time.max()
        kept = {label: time for label, time in self.horizons.items() if first <= time < last}
        for label, time in self.horizons.items():
            if label not in kept:
                fault, limit = ("before the first event", first) if time < first else ("past the last follow-up", last)
                note(f"The horizon of {label} is {fault}, at {self._horizon(f'{limit:g}')[0]}, so it is left out.")
        return replace(self, horizons=kept or dict(self._usual(follow_up)))

    def _usual(self, follow_up: FollowUp) -> Sequence[tuple[str, float]]:
        """Those of 1, 3 and 5 years that the follow-up supports, or else about the median time of the events."""
        event_times = follow_up.time[follow_up.status == EVENT]
        supported = [
            (label, time)
            for label, time in (self._horizon(f"{years}y") for years in (USUAL_YEARS if self.unit else ()))
            if min((event_times <= time).sum(), (follow_up.time > time).sum()) >= FEWEST_EACH_SIDE
        ]
        median = float(f"{np.median(event_times):.2g}")
        usable = median > 0 and event_times.min() <= median < follow_up.time.max()
        return supported or ([self._horizon(f"{median:g}")] if usable else [])

    def _horizon(self, typed: str) -> tuple[str, float]:
        parsed = re.fullmatch(r"(\d*\.?\d+(?:e[+-]\d+)?) *([a-z]*)", typed.strip().lower())
        own = next((name for name in DAYS if name.startswith(parsed[2])), None) if parsed and parsed[2] else self.unit
        if not parsed or (parsed[2] and own is None):
            raise UsageError(f'--horizon "{typed}": write a positive number, or one with a unit such as 36m or 5y')
        value = float(parsed[1])
        if own is None:
            return f'{value:g} (in the unit of "{self.column}")', value
        if self.unit is None:
            raise UsageError(f'--horizon {typed}: say with --time-unit what the unit of "{self.column}" is')
        label = f"{value:g} {own.removesuffix('s') if value == 1 else own}"
        return label, round(value * DAYS[own] / DAYS[self.unit], 9)
