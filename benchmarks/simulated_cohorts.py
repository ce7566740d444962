"""Cohorts whose truth is known, for `error_rates`: synthetic ones, and real features with permuted outcomes."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from featcache_stats import tissue_amounts
from featcache_stats.outcomes import CompetingRisks, classes_of, numeric_of, survival_of

FEATURES = 16
SITES = 6
TCGA = Path(__file__).parents[2] / "shared" / "data" / "tcga"
KINDS = ("survival", "binary", "multiclass", "numeric")


@dataclass
class Simulated:
    """One cohort. It has `features` to cross-validate a head on, or else the `score` of a model that never saw it."""

    outcome: object
    covariates: dict
    features: np.ndarray | None = None
    score: np.ndarray | None = None
    bags: list | None = None
    sites: np.ndarray | None = None
    strata: np.ndarray | None = None
    amounts: dict = field(default_factory=dict)
    split_by_site: bool = False


def outcome_from(kind, risk, rng, *, spread=1.0, prevalence=-0.8):
    """An outcome of this kind that rises with `risk`."""
    patients = len(risk)
    if kind == "survival":
        death = rng.exponential(np.exp(-risk))
        loss = rng.exponential(0.5, patients)
        return survival_of(np.minimum(death, loss), death <= loss)
    if kind == "binary":
        return classes_of(rng.random(patients) < expit(1.4 * risk + prevalence))
    if kind == "multiclass":
        return classes_of((np.outer(risk, [-1, 0, 1]) + rng.gumbel(size=(patients, 3))).argmax(axis=1))
    return numeric_of(risk + spread * rng.normal(size=patients))


def carrying(rng, *signals):
    """Noise features, with each standardised signal along a direction of its own."""
    features = rng.normal(size=(len(signals[0]), FEATURES))
    for signal in signals:
        direction = rng.normal(size=FEATURES)
        features += 2.5 * np.outer(_standard(signal), direction / np.linalg.norm(direction))
    return features


def bags_around(cohort, rng):
    """A few noisy patches about each patient's features: more for more tissue, which a maximum over them can tell."""
    sizes = np.ceil(cohort.amounts.get("patches", np.full(len(cohort.features), 200)) / 60).astype(int)
    return [
        (centre + rng.normal(size=(size, FEATURES))).astype(np.float32)
        for centre, size in zip(cohort.features, sizes, strict=True)
    ]


def score_like(kind, values):
    """A fixed score that rises with `values`, in the form that this kind of outcome takes."""
    return softmax(np.outer(values, [-1, 0, 1]), axis=1) if kind == "multiclass" else values


def _standard(values):
    return (values - values.mean()) / (values.std() or 1)


def _site_effects(rng, patients, sites=SITES):
    site = rng.integers(sites, size=patients)
    return site, rng.permutation(np.linspace(-1.5, 1.5, sites))[site]


def planted(*carried, effect=0.6, patients=300):
    """Age acts on the outcome, and so does whatever the features carry."""

    def simulate(kind, rng):
        age = rng.normal(size=patients)
        site, site_effect = _site_effects(rng, patients)
        nodes = np.where(rng.random(patients) < 0.75, 0, rng.geometric(0.2, patients))
        amounts = {
            "patches": np.where(rng.random(patients) < 0.4, 400, 100) * rng.lognormal(0, 0.3, patients),
            "slides": rng.choice([1, 2, 3], patients, p=[0.6, 0.1, 0.3]),
            "pen": np.where(rng.random(patients) < 0.6, 0, rng.uniform(0.02, 0.2, patients)),
        }
        signals = {
            "nothing": 0 * age,
            "age": age,
            "site": site_effect,
            "curve": age**2,
            "nodes": (nodes > 0) + 0.3 * np.log1p(nodes),
            "patches": np.log(amounts["patches"]),
            "slides": amounts["slides"] == 3,
            "pen": amounts["pen"] > 0,
            "signal": rng.normal(size=patients),
        }
        chosen = [_standard(signals[name].astype(float)) for name in carried]
        outcome = outcome_from(kind, 0.6 * age + effect * sum(chosen), rng)
        covariates = {"age": age} | ({"nodes": nodes} if "nodes" in carried else {})
        return Simulated(outcome, covariates, carrying(rng, *chosen), sites=site, amounts=amounts)

    return simulate


def third_status(kind, rng, patients=300):
    """The features predict only the competing event."""
    age, frailty = rng.normal(size=(2, patients))
    times = rng.exponential([np.ones(patients), np.exp(-0.6 * age), np.exp(-frailty)])
    first = times.argmin(axis=0)
    survival = survival_of(times.min(axis=0), first == 1)
    outcome = CompetingRisks.of(survival, pd.Series(first == 2, survival.patients), ["other"])
    return Simulated(outcome, {"age": age}, carrying(rng, frailty))


def stratified(size, patients=240):
    """A fixed score that knows only the stratum's level."""

    def simulate(kind, rng):
        age, noise = rng.normal(size=(2, patients))
        strata = np.arange(patients) // size
        level = rng.normal(size=patients // size)[strata]
        outcome = outcome_from(kind, 0.6 * age + 0.7 * level, rng, prevalence=0)
        return Simulated(outcome, {"age": age}, score=score_like(kind, level + 0.5 * noise), strata=strata)

    return simulate


def crossing_hazards(kind, rng, patients=300):
    group = rng.random(patients) < 0.5
    death = rng.weibull(np.where(group, 0.7, 1.4))
    loss = rng.exponential(2, patients)
    outcome = survival_of(np.minimum(death, loss), death <= loss)
    return Simulated(outcome, {"group": group}, score=rng.normal(size=patients))


def probability(kind, rng, patients=300):
    """The score is the true risk by age, a little blurred."""
    age, noise = rng.normal(size=(2, patients))
    outcome = classes_of(rng.random(patients) < expit(2 * age - 2))
    return Simulated(outcome, {"age": age}, score=expit(2 * age - 2 + 0.2 * noise))


def split_by_site(kind, rng, patients=300):
    site, site_effect = _site_effects(rng, patients, 8)
    outcome = outcome_from(kind, 0.6 * site_effect, rng)
    return Simulated(outcome, {}, carrying(rng, np.zeros(patients)), sites=site, split_by_site=True)


def binary_covariate(kind, rng, patients=300):
    group = rng.random(patients) < 0.5
    return Simulated(
        outcome_from(kind, 0.7 * group, rng), {"group": group}, score=score_like(kind, rng.normal(size=patients))
    )


def unequal_spread(kind, rng, patients=150):
    age, score = rng.normal(size=(2, patients))
    return Simulated(outcome_from(kind, 0.6 * age, rng, spread=0.3 + np.abs(score)), {"age": age}, score=score)


def many_coefficients(kind, rng, patients=60):
    """Yes-or-no covariates, so that no check with splines can catch what the main test lets through."""
    covariates = rng.random((10, patients)) < 0.5
    outcome = outcome_from(kind, 0.7 * (covariates[:3].sum(axis=0) - 1.5), rng, prevalence=0)
    named = {f"x{index}": values for index, values in enumerate(covariates)}
    return Simulated(outcome, named, score=score_like(kind, rng.normal(size=patients)))


def fixed_score(effect, patients=200):
    def simulate(kind, rng, patients=patients):
        age, score = rng.normal(size=(2, patients))
        return Simulated(
            outcome_from(kind, 0.6 * age + effect * score, rng), {"age": age}, score=score_like(kind, score)
        )

    return simulate


@cache
def _real(cohort):
    """The patients' table, their bags, their bags' means on 32 principal components, and their amounts of tissue."""
    packed = np.load(TCGA / f"{cohort}.npz")
    slides = pd.DataFrame(
        {"patient_id": [name[:12] for name in packed["slide_id"]], "patches": np.diff(packed["offsets"])}
    )
    features = pd.DataFrame(packed["low"] + packed["step"] * packed["codes"])
    by_patient = features.groupby(slides.patient_id.repeat(slides.patches).to_numpy())
    means = by_patient.mean()
    components = np.linalg.svd((means - means.mean()) / means.std(), full_matrices=False)[0][:, :32]
    table = pd.read_csv(TCGA / "patients.csv", index_col="patient_id").reindex(means.index)
    bags = {patient: bag.to_numpy(np.float32) for patient, bag in by_patient}
    return table, bags, pd.DataFrame(components, means.index), tissue_amounts.per_patient(slides)


def permuted(*, within_sites):
    """Real features. Each patient gets another's outcome and age: anyone's, or one from their own site."""

    def simulate(kind, rng):
        table, bags, components, amounts = _real(
            rng.choice(["LGG", "KIRC", "KIRP", "HNSC"]) if kind == "survival" else "LGG"
        )
        columns = {"survival": ["os_days", "os_event"], "binary": ["idh"], "multiclass": ["histological_type"]}
        table = table.dropna(subset=["age", *columns.get(kind, [])])
        site = table.index.str[5:7].to_numpy(str)
        blocks = site if within_sites else np.zeros(len(site))
        dealt = np.empty(len(site), int)
        dealt[np.argsort(blocks, kind="stable")] = np.lexsort((rng.random(len(site)), blocks))
        given = table.iloc[dealt]
        if kind == "survival":
            outcome = survival_of(given.os_days.clip(lower=0), given.os_event)
        else:
            outcome = numeric_of(given.age) if kind == "numeric" else classes_of(given[columns[kind][0]].to_numpy(str))
        return Simulated(
            outcome,
            {} if kind == "numeric" else {"age": given.age.to_numpy()},
            components.loc[table.index].to_numpy(),
            bags=[bags[patient] for patient in table.index],
            sites=site,
            amounts={name: values.to_numpy() for name, values in amounts.loc[table.index].items()},
        )

    return simulate


def ridge_scores(cohort, split):
    """The test scores of a ridge regression: a stand-in for a head that is a hundred times as fast to train."""
    outcome = cohort.outcome
    targets = outcome.predictors()
    if outcome.kind == "survival":
        targets = targets[:, :1] - targets[:, 1:2]  # martingale residuals
    elif outcome.kind == "multiclass":
        targets = np.eye(len(outcome.classes))[outcome.values]
    features = (cohort.features - cohort.features[split.train].mean(axis=0)) / cohort.features[split.train].std(axis=0)
    x = features[split.train]
    level = targets[split.train].mean(axis=0)
    predicted = features @ np.linalg.solve(
        x.T @ x + 0.5 * len(x) * np.eye(x.shape[1]), x.T @ (targets[split.train] - level)
    )
    tested = predicted[split.test]
    if outcome.kind == "survival":
        return ((tested - predicted[split.validation].mean()) / predicted[split.validation].std())[:, 0]
    if outcome.kind == "binary":
        return expit(logit(level) + tested / (level * (1 - level)))[:, 0]
    return softmax(np.log(level) + tested / level, axis=1) if outcome.kind == "multiclass" else (level + tested)[:, 0]
