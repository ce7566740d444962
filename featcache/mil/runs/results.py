"""The tables and metrics of a finished run."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import torch

from featcache.mil.data.amounts import slide_table, uneven_sampling
from featcache.mil.data.cohort import slides_of
from featcache.mil.runs.familiarity import BagSampler, Familiarity
from featcache.mil.runs.folder import FAMILIARITY
from featcache.mil.runs.plan import RunPlan
from featcache.mil.training.config import by_member
from featcache.mil.training.cross_validation import curve_table, pooled
from featcache.mil.training.models import SplitModel
from featcache_stats import __version__
from featcache_stats.clinical.tables import write_table
from featcache_stats.common import run_files
from featcache_stats.common.arrays import Floats
from featcache_stats.common.files import replacing
from featcache_stats.common.spelling import spelled
from featcache_stats.metrics.incidence import COMPETING
from featcache_stats.outcomes import Outcome, score_columns
from featcache_stats.splitting_by_site import test_groups
from featcache_stats.tissue_amounts import per_patient, predictive_amounts, warning_about

log = logging.getLogger(__name__)


def write_results(plan: RunPlan, models: Sequence[SplitModel], sampler: BagSampler) -> None:
    """Pool the models of all the splits and write the run's files, the one that marks it finished last."""
    tested = np.unique(np.concatenate([split.test for split in plan.splits]))
    scores = pooled(models, plan.splits, len(plan.outcome))[tested]
    predictions = pd.DataFrame(
        {"patient_id": plan.outcome.patients[tested], **score_columns(scores, plan.manifest.classes)}
    )
    judged = plan.outcome
    groups = _test_groups(plan)
    if groups is not None:
        judged = judged.stratified(groups)
        predictions["test_group"] = groups[tested]
    slides = slide_table(plan.patients)
    tables = {
        run_files.PREDICTIONS: predictions,
        run_files.OUTCOMES: _outcomes(plan.outcome),
        run_files.SPLITS: pd.concat([part for model in models for part in _roles(plan, model)]),
        run_files.SLIDES: slides,
        run_files.OTHER_SLIDES: _other_slides(plan),
        run_files.CURVES: curve_table(models),
    }
    own = plan.folder.files()  # a run of an older version is finished with that version's files
    for name, table in tables.items():
        if plan.folder.path / name in own:
            write_table(plan.folder.path / name, table)
    if plan.folder.path / run_files.SIGNATURES in own:
        with replacing(plan.folder.path / run_files.SIGNATURES) as partial, partial.open("wb") as file:
            np.save(file, sampler.of(slides["slide_id"].tolist()), allow_pickle=False)
    if plan.folder.path / FAMILIARITY in own:
        familiarity = Familiarity.fit([sampler.sample(patient) for patient in plan.patients])
        with replacing(plan.folder.path / FAMILIARITY) as partial:
            partial.write_bytes(familiarity.to_bytes(plan.manifest.id))

    amounts = predictive_amounts(plan.outcome, per_patient(slides))
    warnings = [text for text in (warning_about(amounts), uneven_sampling(plan.patients)) if text]
    for text in warnings:
        log.warning("%s", spelled(text))
    metrics = _metrics(plan, models, judged.take(tested), scores)
    metrics |= {"within_splits": groups is not None, "predictive_amounts": amounts, "warnings": warnings}
    plan.folder.write_json(run_files.METRICS, metrics)


def _outcomes(outcome: Outcome) -> pd.DataFrame:
    follow_up = outcome.follow_up
    if follow_up is None or not follow_up.has_competing:
        return outcome.observed()
    return outcome.observed().assign(competing=(follow_up.status == COMPETING).astype(int))


def _test_groups(plan: RunPlan) -> Any:
    """Label the patients who are always tested together, where the splits keep sites whole."""
    if plan.sites is None:
        return None
    sites = plan.sites.reindex(plan.outcome.patients).to_numpy()
    return test_groups(len(plan.outcome), [split.test for split in plan.splits], sites)


def _roles(plan: RunPlan, model: SplitModel) -> list[pd.DataFrame]:
    split = plan.splits[model.number - 1]
    parts = {
        "train": (split.train, {}),
        "validation": (split.validation, score_columns(model.validation_scores, plan.manifest.classes)),
        "test": (split.test, score_columns(model.test_scores, plan.manifest.classes)),
    }
    return [
        pd.DataFrame({"split": model.number, "patient_id": plan.outcome.patients[rows], "role": role, **scores})
        for role, (rows, scores) in parts.items()
    ]


def _other_slides(plan: RunPlan) -> pd.DataFrame:
    """Say whose the slides in no bag were, since the table that said so will not be at hand when the run is applied."""
    in_bags = {slide.id for slide in slides_of(plan.patients)}
    rows = [
        (patient, record.slide_id, record.fingerprint)
        for patient, records in plan.cohort.records.items()
        for record in records
        if record.slide_id not in in_bags
    ]
    return pd.DataFrame(rows, columns=["patient_id", "slide_id", "fingerprint"])


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _members(plan: RunPlan, model: SplitModel) -> list[dict[str, Any]]:
    """Describe each head of a split's model, with the values that it chose among those searched."""
    configs = [asdict(config) for config in plan.manifest.schedules]
    total = sum(member.share for member in model.members)
    described = []
    for member, places in zip(model.members, by_member(plan.manifest.schedules), strict=True):
        own = configs[member.candidate]
        chosen = {name: value for name, value in own.items() if any(configs[place][name] != value for place in places)}
        described.append(
            {
                "head": plan.head.member(own["head"]).title,
                "features": plan.manifest.set_names[own["feature_set"]],
                "share": member.share / total,
                "chosen": chosen,
            }
        )
    return described


def _choices(plan: RunPlan, model: SplitModel) -> dict[str, Any]:
    members = _members(plan, model)
    leading = max(members, key=lambda member: member["share"])
    return {"chosen": leading["chosen"], "members": members} if len(members) > 1 else {"chosen": leading["chosen"]}


def _mean_shares(plan: RunPlan, models: Sequence[SplitModel]) -> list[dict[str, Any]]:
    """Average each head's share over the splits."""
    return [
        {"head": own[0]["head"], "features": own[0]["features"], "share": np.mean([one["share"] for one in own]).item()}
        for own in zip(*(_members(plan, model) for model in models), strict=True)
    ]


def _metrics(plan: RunPlan, models: Sequence[SplitModel], tested: Outcome, scores: Floats) -> dict[str, Any]:
    shares = plan.outcome.class_shares()
    measures = tested.pooled_measures(scores, shares=shares)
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
                "validation": _defined(plan.outcome.take(split.validation).metric(model.validation_scores)),
                "test": _defined(plan.outcome.take(split.test).metric(model.test_scores)),
                "epoch": model.curve.best_epoch + 1,
                **_choices(plan, model),
            }
            for model, split in zip(models, plan.splits, strict=True)
        ],
        "excluded_patients": plan.outcome.excluded,
        "excluded_slides": plan.cohort.excluded_slides,
        "removed_patches": plan.removed_patches,
        "head": plan.head.title,
        "members": _mean_shares(plan, models),
        "featcache_version": __version__,
        "software": {"PyTorch": str(torch.__version__)},
    }
