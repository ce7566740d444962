"""What a score claims about this outcome: which way it points, and whether its model saw these patients."""

from dataclasses import dataclass, replace

import pandas as pd

from featcache_stats.clinical.cells import name_key
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.comparison.notes import Notes
from featcache_stats.models.added_value import Rule
from featcache_stats.models.terms import score_input
from featcache_stats.options import AnalysisOptions
from featcache_stats.outcomes import Outcome
from featcache_stats.scores import Scores

# Below this rank correlation, a run's outcomes and the table's are not one cohort's with a few corrections.
SAME_COHORT = 0.5
SAME_SCORES = 0.9  # and below this one, a run's pooled scores were not made from those of its splits
REVERSED = " (reversed)"


@dataclass(frozen=True, eq=False)
class Score:
    """Where `rule.directed`, higher `values` claim a higher outcome."""

    name: str
    values: pd.DataFrame  # by patient; one column, or one for each class
    rule: Rule
    threshold: float | None = None
    shares: Floats | None = None  # of the classes in training
    log_odds: bool = False  # it is a probability, and enters models as its log odds
    by_split: pd.DataFrame | None = None  # the test scores of a run, by `split` and `patient_id`

    def of(self, outcome: Outcome) -> Floats:
        return _array(self.values.loc[outcome.patients])

    def for_model(self, outcome: Outcome) -> Floats:
        return score_input(self.of(outcome), as_log_odds=self.log_odds)

    def within_splits(self, outcome: Outcome) -> Floats:
        """As `for_model`, but set only against the patients of the same stratum whom the same split tested.

        A model learns a site's level from its training patients, and that runs against the site's test patients. So
        each split's scores are centred within each stratum, and then averaged over the splits.
        """
        if self.by_split is None or outcome.strata_codes is None:
            return self.for_model(outcome)
        tested = self.by_split[self.by_split.index.isin(outcome.patients, level="patient_id")]
        rows = outcome.patients.get_indexer(tested.index.get_level_values("patient_id"))
        inputs = pd.DataFrame(score_input(_array(tested), as_log_odds=self.log_odds))
        cells = [tested.index.get_level_values("split"), outcome.strata_codes[rows]]
        centred = inputs - inputs.groupby(cells).transform("mean")
        return _array(centred.groupby(rows).mean().reindex(range(len(outcome)), fill_value=0))

    def columns(self, outcome: Outcome) -> dict[str, pd.Series]:
        """The values by name, NaN for any of the outcome's patients who have none."""
        values = self.values.reindex(outcome.patients)
        return {self.name: values.iloc[:, 0]} if values.shape[1] == 1 else dict(values.items())

    @property
    def key(self) -> str:
        """What a covariate set calls it."""
        return name_key(self.name.removesuffix(REVERSED))

    @property
    def lies_within_0_and_1(self) -> bool:
        return bool(((self.values >= 0) & (self.values <= 1)).all(axis=None))

    @property
    def is_probability(self) -> bool:
        """Whether it can be read as a probability of this outcome."""
        return self.rule.directed and self.lies_within_0_and_1

    def reversed(self) -> "Score":
        top = 1 if self.lies_within_0_and_1 else 0
        return replace(
            self,
            name=self.name + REVERSED,
            values=top - self.values,
            threshold=None if self.threshold is None else top - self.threshold,
            by_split=None if self.by_split is None else top - self.by_split,
        )


def orient(scores: Scores, outcome: Outcome, settings: AnalysisOptions, notes: Notes, *, under_test: bool) -> Score:
    claim = _claim_under_test(scores, outcome, settings, notes) if under_test else outcome.sign_of(scores.predicts)
    values = scores.values(outcome) if claim else scores.single().to_frame(scores.column)
    values = values[values.index.isin(outcome.patients)]
    if under_test and (values.nunique() == 1).all():
        raise DataError(f"{scores.name}: every patient has the same score, so there is nothing to test")
    if settings.external and not scores.cross_validated.isdisjoint(values.index):
        raise UsageError(f"--external: {scores.name} holds cross-validated scores, whose models saw these patients")
    rule = Rule(external=settings.external or scores.external.issuperset(values.index), directed=bool(claim))
    observed = scores.observed if claim and str(scores.predicts).lower() == outcome.description.lower() else None
    if observed is not None:
        _check_same_people(scores.name, observed, outcome, notes)
    shares = None
    if observed is not None and observed.nunique() == len(outcome.score_classes):
        shares = observed.value_counts(normalize=True).sort_index().to_numpy()
    threshold = scores.threshold if settings.threshold is None else settings.threshold
    score = Score(scores.name, values, rule, threshold, shares, by_split=_by_split(scores, values, under_test))
    may_be_probability = (scores.trained_kind or outcome).scores_are_probabilities and values.shape[1] == 1
    if may_be_probability and score.lies_within_0_and_1 and values.iloc[:, 0].nunique() > 2:
        score = replace(score, log_odds=True)
    return score.reversed() if claim == -1 else score


def _claim_under_test(scores: Scores, outcome: Outcome, settings: AnalysisOptions, notes: Notes) -> int:
    claim = outcome.sign_of(scores.predicts)
    if settings.direction != "auto":
        claim = {"higher": 1, "lower": -1, "either": 0}[settings.direction]
    elif claim is None:
        raise DataError(f'"{outcome.name}": say with --positive which class a higher score stands for')
    elif claim == 0:
        notes.add(
            f"{scores.name} was trained on another outcome ({scores.predicts}), so it is tested in both directions "
            "and its own row is fitted like the others; --direction changes that."
        )
    if outcome.score_classes and claim != 1:
        raise UsageError("probabilities of several classes must be of this outcome, with --direction higher")
    return claim


def _by_split(scores: Scores, values: pd.DataFrame, under_test: bool) -> pd.DataFrame | None:
    tested = scores.by_split(list(values.columns)) if under_test else None
    if tested is None:
        return None
    means = tested.iloc[:, 0].groupby("patient_id").mean().reindex(values.index)
    agreement = pd.concat([means, values.iloc[:, 0]], axis=1).corr("spearman").iloc[0, 1]
    return tested if agreement > SAME_SCORES else None


def _array(values: pd.DataFrame) -> Floats:
    return values.to_numpy()[:, 0] if values.shape[1] == 1 else values.to_numpy()


def _check_same_people(name: str, observed: pd.Series, outcome: Outcome, notes: Notes) -> None:
    now = pd.Series(outcome.values.reshape(len(outcome), -1)[:, 0], outcome.patients, dtype=float)
    if pd.concat([observed, now], axis=1).corr("spearman").iloc[0, 1] < SAME_COHORT:
        notes.add(
            f"The table's outcomes are unlike those that {name} was trained on, for the same ids. If the table is "
            "another hospital's, these are other people and this comparison is void: score them with featcache predict."
        )
