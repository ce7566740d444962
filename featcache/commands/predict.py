"""The predict command: it joins extraction, where it is given slides, to scoring."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.cache.store import Cache
from featcache.commands.extract import extract
from featcache.commands.mil_options import ApplyOptions
from featcache.commands.predict_result import PredictResult
from featcache.slides.scale import PLAUSIBLE_MPP
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError, UsageError, counted, examples
from featcache_stats.common.options import Location, argument, command, flag_name, option
from featcache_stats.common.outputs import OutputKind, head_matches
from featcache_stats.common.spelling import spelled

if TYPE_CHECKING:
    from featcache.mil import sources
    from featcache.mil.explain import files
    from featcache.mil.runs import explained as explaining
    from featcache.mil.runs import heatmaps
    from featcache.mil.runs import predict as scoring
    from featcache.mil.runs import run as runs
    from featcache.slides import sources as slide_sources
    from featcache_stats.clinical import columns, rules, tables
else:
    sources = deferred("featcache.mil.sources")
    files = deferred("featcache.mil.explain.files")
    explaining = deferred("featcache.mil.runs.explained")
    heatmaps = deferred("featcache.mil.runs.heatmaps")
    scoring = deferred("featcache.mil.runs.predict")
    runs = deferred("featcache.mil.runs.run")
    slide_sources = deferred("featcache.slides.sources")
    columns = deferred("featcache_stats.clinical.columns")
    rules = deferred("featcache_stats.clinical.rules")
    tables = deferred("featcache_stats.clinical.tables")

log = logging.getLogger(__name__)

SCORES = OutputKind(
    "a table of scores",
    recognise=head_matches(r"patient_id,score,(likeliest,[^\n]*,)?spread,models,predicts,(threshold,)?origin\n"),
)
_FOR_SLIDES = ("slide_mpp", "regions", "selector", "keep_pixels")


@dataclass(frozen=True)
class PredictOptions(ApplyOptions):
    cache: Sequence[Location] = argument(  # type: ignore[assignment]
        "A cache; or slide files, folders or manifests, which are extracted by the model's recipe and not kept.",
        metavar="CACHE|SLIDES...",
        path=True,
    )
    _: KW_ONLY
    encoder: Any = option(
        "For slides or a fine-tuned run, if the encoder came from a folder (or, from Python, a module): that encoder.",
        None,
        metavar="FOLDER",
        path=True,
    )
    out: Location | None = option("Write the scores to this table.", None, metavar="FILE.csv", path=True)
    heatmap: Location | None = option("Write each slide's heatmap to this folder.", None, metavar="DIR", path=True)
    slide_mpp: float | None = option(
        "The µm/px of slides that do not state theirs.", None, metavar="MPP", ge=PLAUSIBLE_MPP[0], le=PLAUSIBLE_MPP[1]
    )
    regions: Location | None = option(
        "The slides' regions, as extract takes them, for a model that was trained within regions.",
        None,
        metavar="PATH",
        path=True,
    )
    selector: Location | None = option(
        "The model from fit-selector, for one that picks its patches by it.", None, metavar="DIR", path=True
    )
    keep_pixels: str | None = option(
        "For a model that scores cached pixels: the --keep-pixels that its own slides had.", None, metavar="N|all"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.cache:
            raise UsageError("give a cache, or slides")


@command(PredictOptions)
def predict(options: PredictOptions) -> PredictResult:
    """Score the patients of a cache, or new slides, with a run or a packaged model.

    Slides and patches are chosen as the run's were. Each patient gets a score, its percentile and group in the
    development cohort, for survival the risk at each horizon, and a mark if their features are unfamiliar. With
    --table, a model that has a comparison also gives its combined risk. A patient who took part in a run is scored only
    by the models that did not see them.

    Returns
    -------
    PredictResult
        The `predictions` as a DataFrame, their `file`, and how many are `external` and `cross_validated`.

    Examples
    --------
    >>> import featcache, pandas as pd
    >>> from featcache.synthetic.features import example_cache
    >>> table = pd.DataFrame({"patient_id": [f"slide-{number}" for number in range(1, 17)], "idh": [0, 1] * 8})
    >>> cache = example_cache("cache", slides=16)
    >>> run = featcache.fit_mil(cache, table=table, label="idh", head="mean", repeats=1, out="run")
    >>> featcache.predict("run", "cache", out="scores.csv").predictions["origin"].unique().tolist()
    ['cross-validated']
    """
    out = Path(options.out) if options.out else None
    if out:
        SCORES.check(out)
    cache = _cache_among(options)
    run = runs.load_model(options.run, head=options.head)
    choice = replace(options, table=(*options.table, *_slide_tables(options, run))).read_choice()
    with tempfile.TemporaryDirectory(prefix="featcache-") as temporary:
        failures = {} if cache else _extract(options, run, Path(temporary))
        sets = run.matching_sets(cache or Cache(temporary), options.features)
        if cache:  # of slides, extract has said it
            run.warn_of_other_patches(sets)
        resources = sources.Resources(
            device=options.device,
            memory=options.memory,
            scratch=out.parent if out else Path(temporary),
            encoder=options.encoder,
        )
        scores = scoring.score_cohort(run, sets, choice, resources)
        if out:
            with SCORES.writing(out) as partial:
                tables.write_table(partial, scores.table)
        images: tuple[Path, ...] = ()
        if options.heatmap:
            explained = explaining.ExplainedRun(run, sets, choice, resources, shown=options.features)
            images = _draw(explained, scores.slides, options.heatmap)
    if run.familiarity is None:
        advice = spelled("package the run with --cache, or train it again")
        log.warning("%s has no record of its features, so it cannot mark unfamiliar slides; %s", options.run, advice)
    origins = scores.table["origin"].tolist()
    packaged = isinstance(run, runs.PackagedModel)
    if packaged and origins.count("unknown") > 1:
        log.warning(
            spelled(
                "A packaged model cannot recognise patients that it was trained on, and its scores of them prove "
                "nothing; score those with the run. If all of these are new, give --shared-ids different"
            )
        )
    return PredictResult(
        file=out,
        predicts=run.predicts,
        packaged=packaged,
        external=origins.count("external"),
        cross_validated=origins.count("cross-validated"),
        unknown=origins.count("unknown"),
        rows=tuple(scores.table.to_dict("records")),
        heatmaps=images,
        failures=failures,
        excluded_patients=scores.excluded_patients,
        excluded_slides=scores.excluded_slides,
        removed_patches=scores.removed_patches,
    )


def _cache_among(options: PredictOptions) -> Cache | None:
    """Give the cache, or None for slides. A lone name that is neither is reported as a missing cache."""
    paths = {location: Path(location) for location in options.cache}
    caches = [location for location, path in paths.items() if not path.is_file() and Cache(location).exists()]
    if caches and len(paths) > 1:
        raise UsageError(f"{caches[0]} is a cache; give one cache, or only slides")
    location, path = next(iter(paths.items()))
    if not caches and (len(paths) > 1 or path.exists() or path.suffix):
        if options.features:
            raise UsageError("--features goes with a cache, not with slides")
        return None
    for name in _FOR_SLIDES:
        if getattr(options, name):
            raise UsageError(f"{flag_name(name)} goes with slides, not with a cache")
    return Cache(location)


def _slide_tables(options: PredictOptions, run: "runs.TrainedRun") -> list[Location]:
    """Give the manifests, if they can say which of a patient's slides the run's --where would pick."""
    paths = [Path(location) for location in options.cache]
    if not all(path.is_file() and slide_sources.is_manifest(path) for path in paths):
        return []
    for path in paths:
        table = tables.read_table(path, keys=columns.PATH_NAMES)
        named = [rules.parse_rule(text, lambda name: False).column for text in run.manifest.options.get("where", ())]
        if not (any(map(table.find, named)) and columns.patient_column(table, plain_id=False)):
            return []
    return list(options.cache)


def _extract(options: PredictOptions, run: "runs.TrainedRun", cache: Path) -> dict[str, str]:
    """Fill the cache by the run's recipe, and give the cause of each slide's failure."""
    recipes = run.manifest.feature_recipes
    imported = any(recipe.embedding.get("imported") for recipe in recipes)
    settings = run.manifest.settings
    if imported or any("kept_pixels_of" in recipe.sampling for recipe in recipes):
        made = "imported features" if imported else "features made from cached pixels"
        raise DataError(
            f"{options.cache[0]} is not a cache, and {options.run} was trained on {made}, which predict cannot make "
            "from slides; make the new ones in the same way, and give their cache"
        )
    needs = {
        "regions": any(recipe.sampling.get("regions") for recipe in recipes),
        "selector": run.manifest.uses_selector,
        "keep_pixels": settings.patches.with_pixels or settings.finetuning.finetune,
    }
    if lacking := [flag_name(name) for name, needed in needs.items() if needed and not getattr(options, name)]:
        raise UsageError(f"the slides of {options.run} were extracted with {' and '.join(lacking)}; give that here too")
    done = extract(
        options.cache,
        cache=cache,
        like=run.folder.path,
        encoder=() if options.encoder is None else [options.encoder],
        device=options.device,
        **{name: getattr(options, name) for name in _FOR_SLIDES},
    )
    if not done.extracted:
        causes = examples((f"{slide_id}: {cause}" for slide_id, cause in done.failures.items()), 3)
        raise DataError(f"{counted(len(done.failures), 'slide')} failed, and none is left to score ({causes})")
    return dict(done.failures)


def _draw(explained: "explaining.ExplainedRun", slide_ids: Sequence[str], folder: Location) -> tuple[Path, ...]:
    subjects = heatmaps.slides_to_map(explained, slide_ids)
    planned = [files.HeatmapFiles.planned(Path(folder), subject.slide.record, gallery=False) for subject in subjects]
    return tuple(
        paths.write(heatmaps.map_slide(explained, subject), 0).image
        for subject, paths in zip(subjects, planned, strict=True)
    )
