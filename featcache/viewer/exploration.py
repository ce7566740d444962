"""What the cohort's page says, as tables. Nothing here draws or opens a slide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from featcache.cache.store import FeatureSet
from featcache.mil.data.cohort import Patient, slides_of
from featcache.mil.explain import morphologies
from featcache.mil.explain.patch_sample import PatchSample, sample_patches
from featcache.mil.explain.scales import ColourLayer, score_layers, with_log_odds
from featcache.mil.explain.slide_map import SiteSignal, lay_out_slides, site_signal
from featcache_stats.clinical.cells import tcga_site
from featcache_stats.clinical.patients import PatientTable

if TYPE_CHECKING:
    from featcache.mil.runs.explained import ExplainedRun
    from featcache.mil.runs.provenance import Standing


@dataclass(frozen=True, kw_only=True, eq=False)
class CohortFindings:
    feature_set: FeatureSet
    sample: PatchSample
    patches: pd.DataFrame  # the sample's, with their `morphology` and `distance`
    slides: pd.DataFrame  # in the order of the sample's
    map_method: str
    site_signal: SiteSignal | None
    morphologies: pd.DataFrame
    shares: pd.DataFrame
    predicts: str | None
    perhaps_seen: int  # patients of whom it is not known whether the models learnt from them
    # With a run, a layer for each score that is shown. One that no model may give is NaN.
    patch_layers: list[ColourLayer]
    slide_layers: list[ColourLayer]  # each slide has its patient's score


def sites_of(patients: Sequence[str], table: PatientTable | None, column: str | None) -> pd.Series:
    """Give each patient's site, which is missing where neither the table nor a TCGA barcode has it."""
    sites = table.sites(column) if table else None
    return pd.Series(map(tcga_site, patients), patients, dtype=object) if sites is None else sites


def explore_cohort(
    feature_set: FeatureSet,
    patients: Sequence[Patient],
    sites: pd.Series,
    explained: ExplainedRun | None,
    *,
    clusters: int,
    seed: int,
) -> CohortFindings:
    sample = sample_patches(feature_set, patients, seed=seed)
    patches = sample.patches.join(morphologies.cluster_patches(sample, clusters, seed=seed))
    means = sample.slide_means()
    positions, method = lay_out_slides(means, seed=seed)
    whole = slides_of(patients)
    owners = pd.Series([patient.id for patient in patients for _ in patient.slides])
    slides = pd.DataFrame(
        {
            "slide_id": [slide.id for slide in whole],
            "patient_id": owners,
            "site": owners.map(sites),
            "mpp": pd.Series([slide.record.mpp for slide in whole], dtype=float),
            "patches": [len(slide.rows) for slide in whole],
            "map_x": positions[:, 0],
            "map_y": positions[:, 1],
        }
    )
    patch_scores = pd.DataFrame()
    layers: list[list[ColourLayer]] = [[], []]
    standings: dict[str, Standing] = {}
    if explained:
        standings = explained.standings(patient.id for patient in patients)
        run = explained.run
        patch_scores, patient_scores = _scores(explained, patients, standings, sample)
        slides = slides.join(patient_scores, on="patient_id")
        layers = [
            score_layers(scores, quantity=run.quantity, classes=run.classes, scales=run.scales)
            for scores in (patch_scores, slides)
        ]
        patch_scores = with_log_odds(patch_scores, run.classes)
    return CohortFindings(
        feature_set=feature_set,
        sample=sample,
        patches=patches,
        slides=slides,
        map_method=method,
        site_signal=site_signal(pd.DataFrame(means).groupby(owners).mean(), sites, seed=seed),
        morphologies=morphologies.summarise(patches, patch_scores, sites),
        shares=morphologies.patient_shares(patches),
        predicts=explained.run.predicts if explained else None,
        perhaps_seen=sum(standing.origin == "unknown" for standing in standings.values()),
        patch_layers=layers[0],
        slide_layers=layers[1],
    )


def _scores(
    explained: ExplainedRun, patients: Sequence[Patient], standings: dict[str, Standing], sample: PatchSample
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Score the sampled patches and the patients' whole bags, each by the models that never saw the patient."""
    by_slide = [standings[patient.id] for patient in patients for _ in patient.slides]
    by_patch = explained.patch_scores(sample.slides, by_slide)
    by_patient = pd.DataFrame.from_dict(explained.scores(patients, standings), orient="index")
    return by_patch, by_patient.reindex(list(standings), columns=by_patch.columns)
