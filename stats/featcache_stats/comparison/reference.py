"""What a comparison keeps for a later, external cohort: its cut-offs, its fitted models and traces of its patients."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final, Literal

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from featcache_stats.analyses.operating_points import Target
from featcache_stats.clinical.cells import name_key, tcga_patient
from featcache_stats.common.errors import DataError
from featcache_stats.comparison.predictions import FittedModel
from featcache_stats.comparison.training import Training
from featcache_stats.models.terms import Term, is_numeric
from featcache_stats.options import Direction, OutcomeOptions, TimeUnit
from featcache_stats.outcomes import Endpoint, Outcome
from featcache_stats.scores import Scores

RECORD = "comparison.json"
FORMAT_VERSION: Final = 2  # version 1 lacks the fields that have a default, here and in a model and its terms
SCORE = ""  # stands for the score under test among the names of variables, since its own name differs by cohort
SAME_PEOPLE = 0.95  # the share of shared ids whose outcomes must agree
OTHER_UNITS = 5  # standard deviations between two cohorts' means


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float
    tertiles: tuple[float, float]

    @classmethod
    def of(cls, values: pd.Series) -> "Spread":
        low, high = values.quantile([1 / 3, 2 / 3])
        return cls(float(values.mean()), float(values.std(ddof=0)), (low, high))


@dataclass(frozen=True)
class Reference:
    format_version: Literal[1, 2]
    files: tuple[str, ...]  # that the comparison wrote, relative to its folder
    outcome: OutcomeOptions
    predicts: str
    classes: tuple[str, ...]
    time_unit: TimeUnit | None
    threshold: float | None
    spreads: dict[str, Spread]  # of numeric variables, by `name_key`
    models: dict[str, tuple[FittedModel, FittedModel]]  # without and with the score, by the covariate set's label
    patients: dict[str, str]  # a digest of each id, and one of the id with its outcome
    strata: tuple[str, ...] = ()
    direction: Direction = "auto"
    target: Target | None = None  # that the threshold was picked for
    labels: dict[str, dict[str, str]] = field(default_factory=dict)  # the texts of `Labels`
    horizons: dict[str, float] = field(default_factory=dict)  # if the user chose them, or a threshold depends on them
    training: Training | None = None  # of the score

    @classmethod
    def read(cls, folder: Path) -> "Reference":
        try:
            return TypeAdapter(cls).validate_json((folder / RECORD).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise DataError(f"{folder}: there is no {RECORD}; give the --out folder of a compare-clinical") from None
        except ValidationError:
            raise DataError(f"{folder / RECORD} is not the record of a comparison that this version can read") from None

    def to_json(self) -> bytes:
        return TypeAdapter(Reference).dump_json(self, indent=1)

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(self.models)

    def term(self, name: str) -> Term | None:
        """How the variable entered the largest model that has it."""
        models = sorted((without for without, _ in self.models.values()), key=lambda model: -len(model.terms))
        return next((term for model in models for term in model.terms if name_key(term.name) == name_key(name)), None)

    def new_patients(self, outcome: Outcome, scores: Scores) -> Outcome:
        """Leave out the reference's own patients. An id alone proves nothing: every hospital has a patient 17."""
        if not outcome.is_like(Endpoint.decode(self.predicts), self.classes):
            raise DataError(f"the reference is about {self.predicts}, and this comparison about {outcome.description}")
        agrees = {
            patient: self.patients[of_id] == of_outcome
            for patient, (of_id, of_outcome) in zip(outcome.patients, digests(outcome).items(), strict=True)
            if of_id in self.patients
        }
        same_people = sum(agrees.values()) >= SAME_PEOPLE * len(agrees)
        seen = {patient for patient in agrees if same_people or tcga_patient(patient)}
        if scores.outcome is None:  # a run of the external cohort has trained only itself
            seen |= scores.cross_validated
        new = outcome.only(outcome.patients.difference(list(seen)), "in the development cohort")
        if not len(new):
            raise DataError(
                "--reference: all these patients are in the development cohort, so none is external; "
                "if they are other people with the same ids, score them with predict --shared-ids different"
            )
        return new

    def models_of(self, variables: pd.DataFrame) -> tuple[FittedModel, FittedModel] | None:
        """The models of exactly these variables, under the names that they have here."""
        names = {name_key(name): name for name in variables.columns}
        for without, with_score in self.models.values():
            if {name_key(term.name) for term in without.terms} == set(names):
                terms = tuple(replace(term, name=names[name_key(term.name)]) for term in without.terms)
                for term in terms:
                    self._check_coding(term, variables[term.name])
                return _with_terms(without, terms), _with_terms(with_score, terms)
        return None

    def is_shifted(self, name: str, values: pd.Series) -> bool:
        spread = self.spreads.get(name_key(name))
        return bool(spread and 0 < OTHER_UNITS * spread.deviation < abs(values.mean() - spread.mean))

    def _check_coding(self, term: Term, values: pd.Series) -> None:
        if not term.levels and not is_numeric(values):
            raise DataError(f'"{term.name}" holds numbers in the reference and categories here; code it alike in both')
        if term.log_odds and not values.between(0, 1).all():
            raise DataError(f'"{term.name}" is a probability in the reference and not here; give it alike in both')
        if not term.levels and self.is_shifted(term.name, values):
            raise DataError(
                f'"{term.name}" averages {np.mean(values):.4g} here and {self.spreads[name_key(term.name)].mean:.4g} '
                "in the reference; give it in the same unit"
            )


def _with_terms(model: FittedModel, terms: tuple[Term, ...]) -> FittedModel:
    return replace(model, terms=terms, competing=tuple(_with_terms(other, terms) for other in model.competing))


def digests(outcome: Outcome) -> dict[str, str]:
    def digest(text: str) -> str:
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    return {digest(patient): digest(f"{patient}\n{observed}") for patient, observed in outcome.observed().to_numpy()}
