"""The package command."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from featcache.cache.store import Cache
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import DataError, UsageError, counted
from featcache_stats.common.options import Location, Options, argument, command, option
from featcache_stats.common.results import Result
from featcache_stats.options import TimeUnit

if TYPE_CHECKING:
    import pandas as pd

    from featcache.mil.runs import model_folder, packaging
    from featcache.mil.runs import run as runs
else:
    pd = deferred("pandas")
    model_folder = deferred("featcache.mil.runs.model_folder")
    packaging = deferred("featcache.mil.runs.packaging")
    runs = deferred("featcache.mil.runs.run")


@dataclass(frozen=True)
class PackageOptions(Options):
    run: Location = argument("A folder written by fit-mil.", path=True)
    _: KW_ONLY
    out: Location = option("The folder to write.", metavar="MODEL", path=True)
    comparison: Location | None = option(
        "A folder written by compare-clinical about this run: adds its combined model, threshold and horizons.",
        None,
        metavar="DIR",
        path=True,
    )
    horizon: Sequence[str] = option(
        "A time at which to give the risk: in the time column's unit, or as 36m or 5y. By default the comparison's, or "
        "those of 1, 3 and 5 years that the follow-up supports.",
        (),
        metavar="TIME",
    )
    time_unit: TimeUnit | None = option("The unit of the time column, where its name does not say.", None)
    intended_use: str | None = option("For the model card: which patients and slides it is for.", None, metavar="TEXT")
    cache: Location | None = option(
        "For a run of format version 1: the cache that it was trained on, without which the model cannot mark "
        "unfamiliar slides.",
        None,
        metavar="CACHE",
        path=True,
    )
    features: str | None = option("The feature set, where that cache holds several.", None, metavar="SET")

    def __post_init__(self) -> None:
        if self.features and not self.cache:
            raise UsageError("--features needs --cache")


@dataclass(frozen=True, kw_only=True)
class PackageResult(Result):
    """A packaged model's folder, and what it can say of a patient."""

    folder: Path
    card: Path
    predicts: str
    models: int
    horizons: tuple[str, ...]  # at which it gives a risk
    covariates: tuple[str, ...]  # of the combined model

    def to_frame(self) -> "pd.DataFrame":
        """Return the fields as one row."""
        return pd.DataFrame([vars(self)])

    def __str__(self) -> str:
        lines = [f"{self.predicts}: packaged an ensemble of {counted(self.models, 'model')} in {self.folder}"]
        if self.horizons:
            lines.append(f"Risks at {', '.join(self.horizons)}")
        if self.covariates:
            lines.append(f"Combined with {', '.join(self.covariates)}")
        return "\n  ".join([*lines, f"Model card: {self.card}"])


@command(PackageOptions)
def package(options: PackageOptions) -> PackageResult:
    """Make a run into a model that can be shared, with no patient's id, outcome or features in it.

    It holds the ensemble, the whole recipe, the threshold and risk groups, and a model card. predict, heatmap,
    view, explore and load_model take it in place of the run.

    Returns
    -------
    PackageResult
        The model's `folder` and `card`, and the `horizons` and `covariates` of its risks.

    Examples
    --------
    >>> import featcache, numpy as np, pandas as pd
    >>> from featcache.synthetic.features import example_cache
    >>> table = pd.DataFrame({"patient_id": [f"slide-{number}" for number in range(1, 17)], "idh": [0, 1] * 8})
    >>> cache = example_cache("cache", slides=16)
    >>> run = featcache.fit_mil(cache, table=table, label="idh", head="mean", repeats=1, out="run")
    >>> featcache.package("run", out="model").card.name
    'README.md'
    >>> featcache.load_model("model").predict([np.full((30, 8), 9)])["unfamiliar"].tolist()
    [True]
    """
    run = runs.open_model(options.run)
    if isinstance(run, runs.PackagedModel):
        raise DataError(f"{options.run} is packaged already; give the folder that fit-mil wrote")
    extras = packaging.Extras(
        comparison=Path(options.comparison) if options.comparison else None,
        feature_set=run.matching_sets(Cache(options.cache), options.features)[0] if options.cache else None,
        horizons=options.horizon,
        time_unit=options.time_unit,
        intended_use=options.intended_use,
    )
    out = Path(options.out)
    development = packaging.write_model(run, out, extras)
    return PackageResult(
        folder=out,
        card=out / model_folder.CARD,
        predicts=run.predicts,
        models=len(run.models),
        horizons=tuple(development.survival.horizons) if development.survival else (),
        covariates=tuple(development.combined.covariates) if development.combined else (),
    )
