"""Moved."""

from types import SimpleNamespace
from typing import Any

from featcache.commands.fit_mil import FitOptions, why_out_of_date


def plan_fit(options: FitOptions) -> Any:
    folder = SimpleNamespace(changes=lambda _: why_out_of_date(options), whole=True)
    return SimpleNamespace(fits=[SimpleNamespace(folder=folder, settings=None)])
