"""The patients of a comparison, with their outcome, scores and variables, and an account of those left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from featcache_stats.api import CompareOptions, OutcomeOptions
from featcache_stats.clinical.cells import name_key
from featcache_stats.clinical.patients import PatientTable, merged, read_patients
from featcache_stats.coding import read_outcomes
from featcache_stats.common.errors import DataError, examples
from featcache_stats.comparison.covariates import read_covariate, read_sets, set_label
from featcache_stats.comparison.horizons import read_clock
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.orientation import Score, orient
from featcache_stats.comparison.reference import SCORE, Reference
from featcache_stats.outcomes import Outcome
from featcache_stats.scores import Scores, read_named_scores

FEWEST_PATIENTS = 10
FEWEST_IN_GROUP = 2  # events, or members of each class
MAX_STRATA = 100


@dataclass(frozen=True, eq=False)
class Cohort:
    """`variables`, `strata` and `sites` have a row for each of the outcome's patients. The last score is under test."""

    outcome: Outcome
    scores: tuple[Score, ...]
    sets: tuple[tuple[str, ...], ...]  # of covariates; the first is empty
    variables: pd.DataFrame
    strata: pd.Series | None
    sites: pd.Series | None

    @property
    def score(self) -> Score:
        return self.scores[-1]

    def complete(self, names: Sequence[str]) -> Outcome:
        """The patients who have all these variables."""
        return self.outcome.take(self.variables[list(names)].notna().all(axis=1).to_numpy())

    def everything(self) -> dict[str, tuple[str, pd.Series]]:
        """The name and values of each one-column score and each covariate, by the key that a reference knows it by."""
        found = {}
        for score in reversed(self.scores):
            if len(columns := score.columns(self.outcome)) == 1:
                found[SCORE if score is self.score else score.key] = score.name, columns[score.name]
        return found | {name_key(name): (name, self.variables[name]) for name in self.variables}

    def score_named(self, name: str) -> Score | None:
        return next((each for each in self.scores[:-1] if each.key == name_key(name)), None)


def check_columns(options: CompareOptions, score_names: Sequence[str]) -> None:
    """Refuse a wrong column or horizon before the scores, which will have these names, exist."""
    table = read_patients(options)
    names = {name for each in read_sets(options.covariates, table, score_names) for name in each}
    for name in [*names, *options.strata, *filter(None, [options.site])]:
        if name_key(name) not in map(name_key, score_names):
            table.describe(name)
    if options.has_outcome:
        read_clock(options, read_outcomes(table, options)[0])


def assemble(options: CompareOptions, reference: Reference | None, notes: Notes) -> Cohort:
    table = read_patients(options)
    given = read_named_scores(options.scores, table, options.id)
    outcome = _scored(read_outcomes(table, _outcome_options(options, given, reference))[0], table, given[-1])
    if reference:
        outcome = reference.new_patients(outcome, given[-1])
    for name in options.strata:
        stated = table.categories(name)[outcome.patients].notna()
        outcome = outcome.without(table.lacking(name, outcome.patients[~stated]))
    _require_enough(outcome, "with an outcome and a score")

    typed = options.covariates or (reference.covariates if reference else ())
    sets = read_sets(typed, table, [each.name for each in given])
    names = dict.fromkeys(name for each in sets for name in each)
    analysed = table.only(outcome.patients)
    variables = pd.DataFrame({name: read_covariate(name, analysed, given, outcome) for name in names}, outcome.patients)
    scores = [orient(each, outcome, options, notes, under_test=each is given[-1]) for each in given]
    if scores[-1].key in map(name_key, names):  # such as the run "idh" beside the column "idh"
        scores[-1] = replace(scores[-1], name=f"{scores[-1].name} score")
    cohort = Cohort(
        outcome, tuple(scores), sets, variables, _strata(analysed, options.strata), _sites(analysed, options.site)
    )
    for each in sets:
        _require_enough(cohort.complete(each), f"with {set_label(each)}")
    return cohort


def _outcome_options(options: CompareOptions, given: Sequence[Scores], reference: Reference | None) -> OutcomeOptions:
    if options.has_outcome:
        return options
    supplied = [given[-1].outcome, reference.outcome if reference else None, *(each.outcome for each in given)]
    return next((each for each in supplied if each), options)


def _scored(outcome: Outcome, table: PatientTable, scores: Scores) -> Outcome:
    scored = scores.values(outcome).index
    if outcome.patients.intersection(scored).empty:
        raise DataError(
            f"no patient has both an outcome and a score: {scores.name} has {examples(scored, 3) or 'none'}, and the "
            f"table has {examples(outcome.patients, 3)}; check the ids, --id and --where"
        )
    listed = [*table.patients, *(each for patients in table.excluded.values() for each in patients)]
    strangers = {"a score but no row in the table": list(scored.difference(listed))}
    return replace(outcome, excluded=merged(strangers, outcome.excluded)).only(scored, "no score")


def _require_enough(outcome: Outcome, which: str) -> None:
    needs = {"patients": (len(outcome), FEWEST_PATIENTS)}
    needs |= {group: (count, FEWEST_IN_GROUP) for group, count in outcome.counts().items()}
    for group, (count, fewest) in needs.items():
        if count < fewest:
            raise DataError(f"a comparison needs at least {fewest} {group} {which}, and there are {count}")


def _strata(table: PatientTable, names: Sequence[str]) -> pd.Series | None:
    if not names:
        return None
    strata = pd.concat(map(table.categories, names), axis=1).agg(" / ".join, axis=1)
    if strata.nunique() > min(MAX_STRATA, len(strata) / 2):
        raise DataError(
            f"--strata makes {strata.nunique():,} groups of {len(strata):,} patients; name a coarser column, "
            f"with at most {MAX_STRATA} groups of two or more"
        )
    return strata


def _sites(table: PatientTable, name: str | None) -> pd.Series | None:
    """None where patients cannot be compared within sites: there is one site, or about one for each patient."""
    sites = table.sites(name)
    if sites is None or not 2 <= sites.nunique() <= len(sites) / 2:
        return None
    largest = sites.value_counts().sort_index().nlargest(MAX_STRATA).index
    return sites.where(sites.isin(largest), "other or not stated")
