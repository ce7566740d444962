"""The patients of a comparison, with their outcome, scores and variables, and an account of those left out."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from featcache_stats.clinical.cells import category_key, name_key
from featcache_stats.clinical.patients import PatientTable, merged
from featcache_stats.common.errors import DataError, counted, examples
from featcache_stats.comparison.covariates import read_covariate, read_sets, set_label
from featcache_stats.comparison.endpoints import endpoint_name
from featcache_stats.comparison.labels import OF_OUTCOME, OF_SCORE, Labels, laid_over, read_labels
from featcache_stats.comparison.notes import Notes
from featcache_stats.comparison.orientation import Score, orient
from featcache_stats.comparison.reference import SCORE, Reference
from featcache_stats.comparison.training import Training
from featcache_stats.models.terms import Term
from featcache_stats.options import AnalysisOptions, OutcomeOptions
from featcache_stats.outcomes import Outcome, read_outcomes
from featcache_stats.scores import Scores

FEWEST_PATIENTS = 10
FEWEST_IN_GROUP = 2  # events, or members of each class


@dataclass(frozen=True, eq=False)
class Cohort:
    """Each Series and DataFrame is by patient. The last score is under test."""

    outcome: Outcome  # stratified by `strata` and `test_groups`
    scores: tuple[Score, ...]
    sets: tuple[tuple[str, ...], ...]  # of covariates; the first is empty
    variables: pd.DataFrame
    strata: pd.Series | None = None  # the user's
    test_groups: pd.Series | None = None  # of a run that was split by site
    sites: pd.Series | None = None
    site_origin: str | None = None
    amounts: pd.DataFrame | None = None  # of tissue
    reference: Reference | None = None
    labels: Labels = field(default_factory=Labels)
    endpoint: str | None = None  # such as "overall survival"
    endpoint_is_assumed: bool = False
    is_cross_validated: bool = False  # some of these patients are known to have helped to train the score
    training: Training | None = None  # of the score under test, here or in the development cohort

    @property
    def kind(self) -> str:
        """What to call a cohort that has a reference. Patients who helped to train the score are not external."""
        return "second" if self.is_cross_validated else "external"

    @property
    def subject(self) -> str:
        """The outcome as a sentence names it."""
        outcome = self.outcome
        name = self.labels.outcome(outcome.name)
        if outcome.follow_up:
            return self.endpoint if self.endpoint and not self.endpoint_is_assumed else outcome.subject
        positive = outcome.endpoint.positive
        return f"{name} = {self.labels.outcome_level(positive)}" if positive else name

    @property
    def score_label(self) -> str:
        return self.labels.column(self.score.name)

    @property
    def score_phrase(self) -> str:
        """The score as a sentence names it."""
        name = self.score.name
        if self.labels.has(name):
            return self.labels.phrase(name)
        return "the score" if name == "score" else f"the score “{name}”"

    @property
    def score(self) -> Score:
        return self.scores[-1]

    @property
    def own_outcome(self) -> Outcome:
        """The outcome against which a score is quoted on its own, as fit-mil does: without the user's strata."""
        return self.outcome.unstratified().stratified(self.test_groups)

    def complete(self, names: Sequence[str]) -> Outcome:
        """The patients who have all these variables."""
        return self.outcome.take(self.variables[list(names)].notna().all(axis=1).to_numpy())

    def term(self, name: str, values: pd.Series) -> Term:
        """How a covariate enters the models of the patients who have these values."""
        score = self.score_named(name)
        term = replace(Term.of(name, values), log_odds=bool(score and score.log_odds))
        earlier = self.reference.term(name) if self.reference else None
        return term.ordered_like(earlier) if earlier else term

    def everything(self) -> dict[str, tuple[str, pd.Series]]:
        """The name and values of each one-column score and each covariate, by the key that a reference knows it by."""
        found = {}
        for score in reversed(self.scores):
            if len(columns := score.columns(self.outcome)) == 1:
                found[SCORE if score is self.score else score.key] = score.name, columns[score.name]
        return found | {name_key(name): (name, self.variables[name]) for name in self.variables}

    def score_named(self, name: str) -> Score | None:
        return next((score for score in self.scores[:-1] if score.key == name_key(name)), None)


def check_columns(
    table: PatientTable, score_names: Sequence[str], coding: OutcomeOptions, settings: AnalysisOptions
) -> None:
    """Refuse a wrong column or horizon before the scores, which will have these names, exist."""
    covariates = {name for names in read_sets(settings.covariates, table, score_names) for name in names}
    for name in [*covariates, *settings.strata, *settings.subgroup, *filter(None, [settings.site])]:
        if name_key(name) not in map(name_key, score_names):
            table.describe(name)
    read_labels(settings.relabel, table, score_names)
    if coding.has_outcome:
        read_outcomes(table, coding)[0].time_axis(settings.horizon, settings.time_unit)


def assemble(
    table: PatientTable,
    given: Sequence[Scores],
    coding: OutcomeOptions,
    settings: AnalysisOptions,
    reference: Reference | None,
    notes: Notes,
) -> Cohort:
    tested = given[-1]
    outcome = _scored(read_outcomes(table, _coding(coding, given, reference))[0], table, tested)
    if reference:
        outcome = reference.new_patients(outcome, tested)
    for name in settings.strata:
        stated = table.categories(name)[outcome.patients].notna()
        outcome = outcome.without(table.lacking(name, outcome.patients[~stated]))
    _require_enough(outcome, "with an outcome and a score")

    if not (settings.external or reference):
        _refuse_doubtful(given, outcome)

    sets = read_sets(settings.covariates, table, [scores.name for scores in given])
    names = dict.fromkeys(name for covariates in sets for name in covariates)
    analysed = table.only(outcome.patients)
    variables = pd.DataFrame({name: read_covariate(name, analysed, given, outcome) for name in names}, outcome.patients)
    oriented = [orient(scores, outcome, settings, notes, under_test=scores is tested) for scores in given]
    if oriented[-1].key in map(name_key, names):  # such as the run "idh" beside the column "idh"
        oriented[-1] = replace(oriented[-1], name=f"{oriented[-1].name} score")
    strata = _strata(analysed, settings.strata, outcome)
    labels = _labels(table, given, oriented[-1], outcome, names, settings, reference)
    endpoint, is_assumed = _endpoint(table, outcome, labels)
    cohort = Cohort(
        tested.judged(outcome).stratified(strata),
        tuple(oriented),
        sets,
        variables,
        strata=strata,
        test_groups=tested.groups,
        sites=_sites(analysed, settings.site, outcome, notes),
        site_origin=analysed.site_origin(settings.site),
        amounts=tested.amounts,
        reference=reference,
        labels=labels,
        endpoint=endpoint,
        is_cross_validated=not tested.cross_validated.isdisjoint(outcome.patients),
        endpoint_is_assumed=is_assumed,
        training=Training.read(tested.run) or (reference.training if reference else None),
    )
    if strata is not None and math.isnan(cohort.outcome.metric(cohort.score.of(outcome))):
        raise DataError(
            f"--strata {' and '.join(settings.strata)}: within these strata the outcome does not differ enough to "
            "compare patients; name another column"
        )
    for covariates in sets:
        _require_enough(cohort.complete(covariates), f"with {set_label(covariates)}")
    return cohort


def _labels(
    table: PatientTable,
    given: Sequence[Scores],
    tested: Score,
    outcome: Outcome,
    covariates: Iterable[str],
    settings: AnalysisOptions,
    reference: Reference | None,
) -> Labels:
    """The words "score" and "outcome" stand for those, unless a covariate or another score has that name."""
    names = [scores.name for scores in given]
    taken = set(map(name_key, [*covariates, *settings.subgroup, *names[:-1]]))
    roles = {"score": OF_SCORE, "outcome": OF_OUTCOME, name_key(names[-1]): OF_SCORE}
    roles = {key: role for key, role in roles.items() if key not in taken}
    typed = read_labels(settings.relabel, table, names)
    of_score = {tested.key: OF_SCORE}
    of_outcome = {name_key(outcome.name): OF_OUTCOME}
    # A run is often named after its outcome. In --relabel that name is the column, and in a model it is the score.
    texts = laid_over(reference.labels if reference else {}, typed, roles | of_score | of_outcome)
    return Labels(texts, of_outcome | of_score)


def _endpoint(table: PatientTable, outcome: Outcome, labels: Labels) -> tuple[str | None, bool]:
    if outcome.follow_up is None:
        return None, False
    if labels.has(OF_OUTCOME):
        return labels.outcome(outcome.name), False
    return (None, False) if outcome.follow_up.has_competing else endpoint_name(table, outcome.options)


def _coding(typed: OutcomeOptions, given: Sequence[Scores], reference: Reference | None) -> OutcomeOptions:
    if typed.has_outcome:
        return typed
    supplied = [given[-1].outcome, reference.outcome if reference else None, *(scores.outcome for scores in given)]
    return next(filter(None, supplied), typed)


def _scored(outcome: Outcome, table: PatientTable, scores: Scores) -> Outcome:
    scored = scores.values(outcome).index
    if outcome.patients.intersection(scored).empty:
        raise DataError(
            f"no patient has both an outcome and a score: {scores.name} has {examples(scored, 3) or 'none'}, and the "
            f"table has {examples(outcome.patients, 3)}; check the ids, --id and --where"
        )
    listed = [*table.patients, *(patient for patients in table.excluded.values() for patient in patients)]
    strangers = {"a score but no row in the table": list(scored.difference(listed))}
    return replace(outcome, excluded=merged(strangers, outcome.excluded)).only(scored, "no score")


def _refuse_doubtful(given: Sequence[Scores], outcome: Outcome) -> None:
    """A model's scores of its own training patients predict even a random outcome."""
    for scores in given:
        if doubtful := sorted(scores.doubtful.intersection(outcome.patients)):
            raise DataError(
                f"{scores.name}: the model may have been trained on {counted(len(doubtful), 'patient')} here, whose "
                f'origin is "unknown" ({examples(doubtful, 3)}); for its own patients give the run as --scores, and '
                "for patients whom it never saw give --external"
            )


def _require_enough(outcome: Outcome, which: str) -> None:
    needs = {"patients": (len(outcome), FEWEST_PATIENTS)}
    needs |= {group: (count, FEWEST_IN_GROUP) for group, count in outcome.counts().items()}
    for group, (count, fewest) in needs.items():
        if count < fewest:
            raise DataError(f"a comparison needs at least {fewest} {group} {which}, and there are {count}")


def _strata(table: PatientTable, names: Sequence[str], outcome: Outcome) -> pd.Series | None:
    if not names:
        return None
    strata = pd.concat([table.categories(name).map(category_key) for name in names], axis=1).agg(" / ".join, axis=1)
    paired = strata.duplicated(keep=False).sum()
    if strata.nunique() > outcome.max_strata or 2 * paired < len(strata):
        raise DataError(
            f"--strata {' and '.join(names)} makes {strata.nunique():,} groups of {len(strata):,} patients; name a "
            f"coarser column, with at most {outcome.max_strata:,} groups of two or more"
        )
    return strata


def _sites(table: PatientTable, name: str | None, outcome: Outcome, notes: Notes) -> pd.Series | None:
    """None where patients cannot be compared within sites: there is one site, or about one for each patient."""
    sites = table.sites(name)
    if sites is None:
        if advice := table.site_advice():
            notes.append(advice)  # the table has logged it
        return None
    if not 2 <= sites.nunique() <= len(sites) / 2:
        spread = f"all {len(sites):,} are from one site"
        if sites.nunique() != 1:
            spread = f"the {len(sites):,} are from {sites.nunique():,} sites"
        notes.add(f"Patients cannot be compared within sites: {spread}, by {table.site_origin(name)}.")
        return None
    largest = sites.value_counts().sort_index().nlargest(outcome.max_strata).index
    return sites.where(sites.isin(largest), "other or not stated")
