"""From a study's [cohort], [outcomes] and [fits] to the steps that train."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, get_origin

from featcache.cache.store import Cache
from featcache.commands.fit_mil import FitOptions
from featcache.study.features import SET_BY_STUDY, FeatureSteps
from featcache.study.file import Section, keys_of, listed
from featcache.study.steps import Fit, arguments
from featcache_stats.clinical.files import file_and_sheet
from featcache_stats.clinical.patients import read_patients
from featcache_stats.options import OutcomeOptions, TableOptions
from featcache_stats.outcomes import read_outcomes

MOST_RUNS = 1000  # of one grid
_OF_THE_COHORT = keys_of(TableOptions, OutcomeOptions)
_REPEATABLE = {option.name for option in fields(FitOptions) if get_origin(option.type) is Sequence} - {"features"}


def read_cohort(section: Section, outcomes: Mapping[str, Section]) -> dict[str, dict[str, Any]]:
    """Check a cohort's tables and outcomes, and return the options that stand for each outcome in that cohort."""
    cohort = section.options(TableOptions)
    if not cohort.table:
        section.refuse("it needs table, the clinical table or a list of them")
    with section.blamed():
        table = read_patients(cohort)
    found = {}
    for name, outcome_section in outcomes.items():
        outcome_section.allow(keys_of(OutcomeOptions))
        outcome = outcome_section.options(OutcomeOptions)
        if len(outcome.label) > 1:
            outcome_section.refuse("give each label a section of its own")
        with outcome_section.blamed():
            read_outcomes(table, outcome)
        found[name] = arguments(cohort) | arguments(outcome)
    return found


def _feature_axis(section: Section, known: Sequence[str]) -> list[list[str]]:
    """Read `features` as the sets of each run: a name is one set, and a list within the list combines several."""
    entries = listed(section.values.get("features", list(known))) or [[]]
    read = (replace(section, values={"features": entry}).choices("features", known) for entry in entries)
    return [list(sets) for sets in dict.fromkeys(map(tuple, read))]


def _word(key: str, value: Any) -> str:
    """What a value on an axis adds to its run's name."""
    if key == "features":
        return "+".join(value)
    return Path(value).name if isinstance(value, str) else f"{key}-{value}".lower()


def _grid(section: Section, sets: list[list[str]]) -> Iterator[tuple[str, Section]]:
    """A list for an option that takes one value is an axis of the grid, and each of its values goes into the name."""
    values = {**section.values, "features": sets}
    axes = {
        key: value for key, value in values.items() if isinstance(value, list) and key not in {"outcome", *_REPEATABLE}
    }
    if len(sets) == 1 and not isinstance(section.values.get("features"), list):
        values["features"] = axes.pop("features")[0]
    if not 0 < (count := prod(map(len, axes.values()))) <= MOST_RUNS:
        section.refuse(f"its lists make {count:,} runs; a grid has from 1 to {MOST_RUNS:,}")
    for combination in product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        words = (_word(key, value) for key, value in chosen.items())
        yield re.sub(r"[^\w.+-]", "_", "-".join([section.name, *words])), replace(section, values=values | chosen)


def fit_steps(
    sections: Sequence[Section], outcomes: Mapping[str, dict[str, Any]], features: FeatureSteps, cache: str, out: Path
) -> list[Fit]:
    cached = Cache(cache).set_names()
    fits: dict[str, Fit] = {}
    for section in sections:
        section.allow(keys_of(FitOptions) - _OF_THE_COHORT - SET_BY_STUDY - {"split"} | {"outcome"})
        known = [*features.sections, *cached] if "features" in section.values else [*features.sections] or cached
        sets = _feature_axis(section, known)
        for outcome, (label, one) in product(section.choices("outcome", outcomes), _grid(section, sets)):
            name = f"{outcome}/{label}"
            if name.casefold() in fits:
                section.refuse(f'two runs would be named "{name}"; rename the section, or remove the repeated value')
            options = one.options(FitOptions, **outcomes[outcome], cache=cache, out=out / "runs" / name, overwrite=True)
            if options.finetune and options.encoder is None:
                options = replace(options, encoder=features.encoder_folder(options.features[0]))
            if options.split_file and not file_and_sheet(str(options.split_file))[0].exists():
                section.refuse(f"split_file: there is no {options.split_file}")
            if options.site:
                with section.blamed():
                    read_patients(options).sites(options.site)
            fits[name.casefold()] = Fit(name, features.of_sets(options.features), options, outcome, section.name)
    return list(fits.values())
