"""Multinomial logistic regression, with a score of one probability for each class."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from featcache_stats.common.arrays import Floats
from featcache_stats.models.codes import CHOICE
from featcache_stats.models.family import Family, Fit, class_offsets
from featcache_stats.models.problem import Problem


@dataclass(frozen=True, eq=False)
class Multinomial(Family):
    """Each class has its own coefficients of the covariates; the logarithms of the class probabilities share one.

    That leaves one signed coefficient to test, as for any outcome. `response` is (n,), indices into `classes`, a
    score is (n, classes) logarithms, and the design has a row for each patient and class.
    """

    classes: tuple[str, ...] = ()

    name = "multinomial logistic regression"
    ratio_name = "odds ratio"

    def design(self, covariates: Floats, score: Floats | None) -> Floats:
        contrasts = np.eye(len(self.classes))[:, 1:]
        design = np.kron(super().design(covariates, None), contrasts).astype(float)
        return design if score is None else np.c_[design, score.ravel()]

    def covariate_columns(self, count: int) -> dict[str, range]:
        first, *others = self.classes
        step = len(others)
        return {f"{name} vs {first}": range(step + at, step * (count + 1), step) for at, name in enumerate(others)}

    @property
    def intercept_column(self) -> None:
        return None

    @property
    def events(self) -> float:
        """The patients outside the largest class."""
        return float(len(self.response) - np.bincount(self.response).max())

    def small_sample_factor(self, with_score: Fit, covariates: int) -> float:
        """Each stratum's intercepts also use up one of its patients, which inflates the ratio in small strata."""
        factor = super().small_sample_factor(with_score, covariates)
        if self.strata is None or not self.has_small_strata:
            return factor
        return factor * (1 - len(np.unique(self.strata)) / len(self.strata))

    def scores(self, predictors: Floats) -> Floats:
        return softmax(predictors.reshape(*predictors.shape[:-1], -1, len(self.classes)), axis=-1)

    def baseline(self, predictors: Floats) -> Floats:
        return class_offsets(predictors.reshape(-1, len(self.classes)), self.response)[None]

    def problem_of(self, design: Floats) -> Problem:
        chosen = np.eye(len(self.classes))[self.response].ravel()
        owners = np.repeat(np.arange(len(self.response)), len(self.classes))
        return Problem(CHOICE, design, chosen, strata=owners, owners=owners)
