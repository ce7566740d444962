"""What a score claims about this outcome: which way it points, and whether its model saw these patients."""

from dataclasses import dataclass, replace

import pandas as pd

from featcache_stats.api import CompareOptions
from featcache_stats.clinical.cells import name_key
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import DataError, UsageError
from featcache_stats.comparison.notes import Notes
from featcache_stats.models.added_value import Rule
from featcache_stats.outcomes import Endpoint, Outcome
from featcache_stats.scores import Scores

# Below this rank correlation, a run's outcomes and the table's are not one cohort's with a few corrections.
SAME_COHORT = 0.5
REVERSED = " (reversed)"


@dataclass(frozen=True, eq=False)
class Score:
    """Where `rule.directed`, higher `values` claim a higher outcome."""

    name: str
    values: pd.DataFrame  # by patient; one column, or one for each class
    rule: Rule
    threshold: float | None
    shares: Floats | None  # of the classes in training

    def of(self, outcome: Outcome) -> Floats:
        values = self.values.loc[outcome.patients].to_numpy()
        return values[:, 0] if values.shape[1] == 1 else values

    def columns(self, outcome: Outcome) -> dict[str, pd.Series]:
        """The values by name, NaN for any of the outcome's patients who have none."""
        values = self.values.reindex(outcome.patients)
        return {self.name: values.iloc[:, 0]} if values.shape[1] == 1 else dict(values.items())

    @property
    def key(self) -> str:
        """What a covariate set calls it."""
        return name_key(self.name.removesuffix(REVERSED))

    @property
    def is_probability(self) -> bool:
        return self.rule.directed and bool(((self.values >= 0) & (self.values <= 1)).all(axis=None))


def orient(scores: Scores, outcome: Outcome, options: CompareOptions, notes: Notes, *, under_test: bool) -> Score:
    claim = outcome.sign_of(Endpoint.decode(scores.predicts) if scores.predicts else None)
    if under_test and options.direction != "auto":
        claim = {"higher": 1, "lower": -1, "either": 0}[options.direction]
    elif under_test and claim is None:
        raise DataError(f'"{outcome.name}": say with --positive which class a higher score stands for')
    elif under_test and claim == 0:
        notes.add(
            f"{scores.name} was trained on another outcome ({scores.predicts}), so it is tested in both directions "
            "and its own row is fitted like the others; --direction changes that."
        )
    if outcome.score_classes and under_test and claim != 1:
        raise UsageError("probabilities of several classes must be of this outcome, with --direction higher")

    values = scores.values(outcome) if claim else scores.single().to_frame()
    values = values[values.index.isin(outcome.patients)]
    if under_test and (values.nunique() == 1).all():
        raise DataError(f"{scores.name}: every patient has the same score, so there is nothing to test")
    if options.external and not scores.cross_validated.isdisjoint(values.index):
        raise UsageError(f"--external: {scores.name} holds cross-validated scores, whose models saw these patients")
    rule = Rule(external=options.external or scores.external.issuperset(values.index), directed=bool(claim))
    observed = scores.observed if claim and (scores.predicts or "").lower() == outcome.description.lower() else None
    if observed is not None:
        _check_same_people(scores.name, observed, outcome, notes)
    shares = None
    if observed is not None and observed.nunique() == len(outcome.score_classes):
        shares = observed.value_counts(normalize=True).sort_index().to_numpy()
    threshold = scores.threshold if options.threshold is None else options.threshold
    score = Score(scores.name, values, rule, threshold, shares)
    return _reversed(score) if claim == -1 else score


def _reversed(score: Score) -> Score:
    top = 1 if score.is_probability else 0
    threshold = None if score.threshold is None else top - score.threshold
    return replace(score, name=score.name + REVERSED, values=top - score.values, threshold=threshold)


def _check_same_people(name: str, observed: pd.Series, outcome: Outcome, notes: Notes) -> None:
    now = pd.Series(outcome.values.reshape(len(outcome), -1)[:, 0], outcome.patients, dtype=float)
    if pd.concat([observed, now], axis=1).corr("spearman").iloc[0, 1] < SAME_COHORT:
        notes.add(
            f"The table's outcomes are unlike those that {name} was trained on, for the same ids. If the table is "
            "another hospital's, these are other people and this comparison is void: score them with featcache predict."
        )
