"""The tables and metrics of a finished run."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from featcache.mil.runs.plan import Fit, Plan
from featcache.mil.runs.scores import score_columns
from featcache.mil.training.cross_validation import Model, pooled
from featcache_stats import __version__
from featcache_stats.clinical.tables import write_table
from featcache_stats.common.arrays import Floats
from featcache_stats.common.run_files import CURVES, METRICS, OUTCOMES, PREDICTIONS, SLIDES, SPLITS
from featcache_stats.metrics import class_metrics
from featcache_stats.outcomes import Classes, Outcome


def write_results(plan: Plan, fit: Fit, models: Sequence[Model]) -> None:
    """Pool the models of all the splits and write the run's files, the one that marks it finished last."""
    scores = pooled(models, fit.splits, len(fit.outcome))
    tested = np.unique(np.concatenate([split.test for split in fit.splits]))
    outcome, scores = fit.outcome.take(tested), scores[tested]
    slides = [(each.id, slide.id, slide.fingerprint, len(slide.rows)) for each in fit.patients for slide in each.slides]
    tables = {
        PREDICTIONS: pd.DataFrame({"patient_id": outcome.patients, **score_columns(scores, fit.settings["classes"])}),
        OUTCOMES: fit.outcome.observed(),
        SPLITS: pd.concat([part for model in models for part in _roles(fit, model)]),
        SLIDES: pd.DataFrame(slides, columns=["patient_id", "slide_id", "fingerprint", "patches"]),
        CURVES: pd.concat(map(_curve, models)),
    }
    for name, table in tables.items():
        write_table(fit.folder.path / name, table)
    fit.folder.write_json(METRICS, _metrics(plan, fit, models, outcome, scores))


def _roles(fit: Fit, model: Model) -> list[pd.DataFrame]:
    split, classes = fit.splits[model.number - 1], fit.settings["classes"]
    parts = {
        "train": (split.train, {}),
        "validation": (split.validation, score_columns(model.validation_scores, classes)),
        "test": (split.test, score_columns(model.test_scores, classes)),
    }
    return [
        pd.DataFrame({"split": model.number, "patient_id": fit.outcome.patients[rows], "role": role, **scores})
        for role, (rows, scores) in parts.items()
    ]


def _curve(model: Model) -> pd.DataFrame:
    epochs = np.arange(len(model.curve.train))
    return pd.DataFrame(
        {
            "split": model.number,
            "epoch": epochs + 1,
            "train_loss": np.round(model.curve.train, 6),
            "validation_loss": np.round(model.curve.validation, 6),
            "chosen": epochs == model.curve.best_epoch,
        }
    )


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _metrics(plan: Plan, fit: Fit, models: Sequence[Model], tested: Outcome, scores: Floats) -> dict[str, Any]:
    measures, shares = {tested.metric_name: tested.metric(scores)}, {}
    if isinstance(fit.outcome, Classes):
        shares = dict(zip(fit.outcome.classes, fit.outcome.shares().tolist(), strict=True))
        called = fit.outcome.call(scores, fit.outcome.shares())
        found = class_metrics(tested.values, called, len(shares), np.ones((1, len(tested))))
        measures |= {"UAR": found["uar"][0], "F1": found["f1"][0], "accuracy": found["accuracy"][0]}
    schedules = [asdict(each) for each in plan.schedules]
    searched = [name for name, value in schedules[0].items() if any(each[name] != value for each in schedules)]
    return {
        "metric": tested.metric_name,
        "value": _defined(measures[tested.metric_name]),
        "pooled": {name: _defined(value) for name, value in measures.items()},
        "patients": len(tested),
        "events": tested.events,
        "class_shares": shares,
        "splits": [
            {
                "split": model.number,
                "validation": _defined(fit.outcome.take(split.validation).metric(model.validation_scores)),
                "test": _defined(fit.outcome.take(split.test).metric(model.test_scores)),
                "epoch": model.curve.best_epoch + 1,
                "chosen": {name: schedules[model.candidate][name] for name in searched},
            }
            for model, split in zip(models, fit.splits, strict=True)
        ],
        "excluded_patients": fit.outcome.excluded,
        "excluded_slides": plan.cohort.excluded_slides,
        "removed_patches": fit.removed_patches,
        "featcache_version": __version__,
    }
