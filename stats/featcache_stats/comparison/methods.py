"""The statistical methods in words, for the report and the manuscript."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

from featcache_stats import __version__
from featcache_stats.comparison.analysis import Comparison
from featcache_stats.comparison.bibliography import Bibliography
from featcache_stats.comparison.checks import JOINT
from featcache_stats.comparison.digits import short
from featcache_stats.comparison.wording import listed

LIBRARIES = ("NumPy", "SciPy", "pandas", "Numba", "Matplotlib")


def outcome_definition(comparison: Comparison) -> str:
    cohort = comparison.cohort
    definition = cohort.outcome.definition
    return f"The outcome was {f'{cohort.subject}: ' if cohort.subject != cohort.outcome.subject else ''}{definition}."


def statistical_methods(comparison: Comparison, papers: Bibliography) -> list[str]:
    """Give the paragraphs, each about only what this comparison did."""
    parts = (_test, _checks, _gain, _performance, _software)
    return [text for part in parts if (text := " ".join(part(comparison, papers)))]


def _test(comparison: Comparison, papers: Bibliography) -> Iterator[str]:
    cohort = comparison.cohort
    family = comparison.main.family
    rule = cohort.score.rule
    has_sets = len(comparison.rows) > 1
    model = family.name + (papers.cite("cox") if cohort.outcome.follow_up else "")
    strata = listed([cohort.labels.column(name) for name in comparison.settings.strata])
    fitted = f"{model} was fitted{f', stratified by {strata},' if strata else ''} without and with the score"
    if has_sets:
        imputed = " or had them imputed" * ("imputation" in comparison.tables)
        yield f"For each set of covariates, {fitted} to the patients who had all of them{imputed}."
    else:
        yield f"{fitted[0].upper()}{fitted[1:]}."
    if cohort.test_groups is not None:
        yield (
            "The score’s splits kept each site whole, so models and measures compared only patients who were always "
            "tested together."
        )
    if cohort.score.log_odds:
        yield "The score is a probability, and entered as its log odds."
    yield f"Added value was tested by the {family.test_name}, expressed as a standard normal z."
    if rule.external:
        claimed = ", and added value was claimed only for a positive coefficient" * rule.directed
        yield f"The score’s model had seen none of these patients, so the plain two-sided test was used{claimed}."
    else:
        formula = "one-sidedly by p = 1 − Φ(z / √2)" if rule.directed else "two-sidedly by p = 2 (1 − Φ(|z| / √2))"
        yield (
            "The scores were treated as cross-validated. Each patient’s outcome then helps to train the other "
            f"patients’ scores, which makes the plain test too liberal. It was therefore made {formula}, and the "
            "intervals of the gain and of the score’s effects and measures were widened by √2."
        )
    if family.ratio_name:
        yield "With under five events for each coefficient, a likelihood ratio was reduced by a Bartlett-type factor."
    if has_sets:
        yield (
            f"The largest set ({cohort.labels.joined(comparison.main.names)}) was the primary hypothesis, tested at "
            f"the 5% level; the others were judged after Holm’s adjustment{papers.cite('holm')} over all sets."
        )


def _checks(comparison: Comparison, papers: Bibliography) -> Iterator[str]:
    cohort = comparison.cohort
    checks = comparison.main.checks
    if made := [check.method for check in checks if check is not JOINT or len(checks) > 2]:
        yield f"A claim was qualified unless it also held in each sensitivity analysis: {'; '.join(made)}."
    if cohort.sites is not None and cohort.score.by_split is not None:
        yield (
            "Within sites, each split’s test scores were centred among the patients of one site, and then averaged "
            "over the splits."
        )
    if cohort.outcome.follow_up:
        yield f"Proportional hazards were checked by a score test against Kaplan-Meier time{papers.cite('grambsch')}."
    if "imputation" in comparison.tables:
        yield (
            f"Missing covariates were imputed {comparison.settings.impute} times by chained equations with predictive "
            "mean matching, and estimates were pooled by Rubin’s rules, with a Wald test. Sensitivity analyses and "
            "predictions used complete cases."
        )
    if subgroups := [cohort.labels.column(name) for name in comparison.settings.subgroup]:
        yield f"The score’s effect was estimated in each level of {listed(subgroups)}, with a test of interaction."


def _gain(comparison: Comparison, papers: Bibliography) -> Iterator[str]:
    settings = comparison.settings
    metric = comparison.cohort.outcome.metric_name
    yield f"The models were refitted in each of {settings.bootstrap:,} bootstrap draws (seed {settings.seed})."
    if comparison.cohort.reference:
        yield (
            "The development cohort’s cut-offs and models were applied without any refitting, and the gain in "
            f"{metric} is theirs wherever it had a model of the same covariates."
        )
    else:
        if len(comparison.rows) > 1:
            yield (
                f"The gain in {metric} is the apparent gain less its mean optimism{papers.cite('harrell')}, and its "
                "interval is the percentiles of the gain within the draws, shifted by that optimism."
            )
        yield "Predictions and their calibration come from 10-fold cross-validation of the regression models."
    yield f"Out-of-bag results score each draw’s models on the patients that it left out{papers.cite('jiang')}."
    yield f"Intervals for fixed predictions are percentiles of {comparison.evaluator.draws:,} draws."


def _performance(comparison: Comparison, papers: Bibliography) -> Iterator[str]:
    cohort = comparison.cohort
    if follow_up := cohort.outcome.follow_up:
        estimator = "Aalen-Johansen" if follow_up.has_competing else "Kaplan-Meier"
        whose = "the development cohort’s" if cohort.reference else "their"
        yield (
            f"For {estimator} curves and log-rank tests, scores and numeric covariates were cut at {whose} tertiles; "
            "the models used them uncut."
        )
        if horizons := list(comparison.evaluator.axis.horizons):
            yield f"Predictions were judged at {listed(horizons)}, with inverse probability of censoring weights."
    if comparison.forecast and comparison.forecast.horizons:
        yield (
            "Discrimination was measured by the area under the ROC curve (AUC), calibration by its slope, a smooth "
            "curve and the integrated calibration index (ICI), overall error by the Brier score, and clinical "
            f"usefulness by decision curves{papers.cite('vickers')}."
        )
    if threshold := comparison.threshold:
        yield f"Patients were called positive from a score of {short(threshold.value)} ({threshold.origin})."


def _software(comparison: Comparison, papers: Bibliography) -> Iterator[str]:
    names = [*LIBRARIES, *(["statsmodels"] if "imputation" in comparison.tables else [])]
    libraries = listed([f"{name} {version(name)}" for name in names])
    yield f"The analysis used featcache {__version__} on Python {platform.python_version()}, with {libraries}."
