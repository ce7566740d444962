"""The predict command."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from featcache.cache.store import Cache
from featcache.commands.mil_options import ApplyOptions
from featcache.commands.mil_results import CohortResult
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import counted
from featcache_stats.common.options import Location, command, option
from featcache_stats.common.outputs import OutputKind, head_matches
from featcache_stats.common.spelling import spelled

if TYPE_CHECKING:
    import pandas as pd

    from featcache.mil import sources
    from featcache.mil.runs import predict as scoring
    from featcache.mil.runs import run as runs
    from featcache.mil.runs import tables
    from featcache_stats.clinical import tables as clinical_tables
else:
    sources = deferred("featcache.mil.sources")
    scoring = deferred("featcache.mil.runs.predict")
    runs = deferred("featcache.mil.runs.run")
    tables = deferred("featcache.mil.runs.tables")
    clinical_tables = deferred("featcache_stats.clinical.tables")

SCORES = OutputKind(
    "a table of scores",
    recognise=head_matches(r"patient_id,score,(likeliest,[^\n]*,)?spread,models,predicts,(threshold,)?origin\n"),
)


@dataclass(frozen=True, kw_only=True)
class PredictOptions(ApplyOptions):
    out: Location = option("The table to write.", metavar="FILE.csv", path=True)


@dataclass(frozen=True, kw_only=True)
class PredictResult(CohortResult):
    """The scores of a cache's patients."""

    file: Path
    predicts: str
    external: int  # patients whom no model saw
    cross_validated: int  # patients of the run, scored only by the models that did not see them
    unknown: int  # slides whose patient only a table could name, and who may be one of the run's

    @property
    def predictions(self) -> "pd.DataFrame":
        """The scores and their spread, indexed by patient."""
        return tables.read_predictions(self.file)

    def to_frame(self) -> "pd.DataFrame":
        """Return the `predictions`."""
        return self.predictions

    def __str__(self) -> str:
        scored = f"{self.predicts}: scored {counted(self.external, 'new patient')}"
        if self.cross_validated:
            scored += f", and {counted(self.cross_validated, 'patient')} of the run by the models that did not see them"
        if self.unknown:
            scored += f", and {counted(self.unknown, 'slide')} of unknown patients"
        return spelled("\n".join([scored, *self._exclusion_lines(), f"  Scores: {self.file}"]))


@command(PredictOptions)
def predict(options: PredictOptions) -> PredictResult:
    """Score the patients of a cache with a run's models.

    Their slides and patches are chosen as the run's were. Each gets the mean score and its spread across the models.
    A patient who took part in the run, known by a slide's contents or by id, is scored only by the models that did not
    see them.

    Returns
    -------
    PredictResult
        The `predictions` as a DataFrame, their `file`, and how many are `external` and `cross_validated`.

    Examples
    --------
    >>> import featcache, h5py, numpy as np, pandas as pd
    >>> from pathlib import Path
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame({"patient_id": [f"p{number}" for number in range(16)], "idh": [0, 1] * 8})
    >>> Path("h5").mkdir()
    >>> for patient, idh in table.to_numpy():
    ...     with h5py.File(f"h5/{patient}.h5", "w") as file:
    ...         file["features"] = rng.normal(idh, size=(30, 4))
    ...         file["coords"] = 224 * np.argwhere(np.ones((6, 5)))
    >>> _ = featcache.import_features("h5", cache="cache", name="uni")
    >>> run = featcache.fit_mil("cache", table=table, label="idh", repeats=1, out="run")
    >>> featcache.predict("run", "cache", out="scores.csv").predictions["origin"].unique().tolist()
    ['cross-validated']
    """
    out = Path(options.out)
    SCORES.check(out)
    run = runs.load_model(options.run)
    feature_set = run.matching_set(Cache(options.cache), options.features)
    resources = sources.Resources(
        device=options.device, memory=options.memory, scratch=out.parent, encoder=options.encoder
    )
    scores = scoring.score_cohort(run, feature_set, options.read_choice(), resources)
    with SCORES.writing(out) as partial:
        clinical_tables.write_table(partial, scores.table)
    origins = scores.table["origin"].tolist()
    return PredictResult(
        file=out,
        predicts=run.predicts,
        external=origins.count("external"),
        cross_validated=origins.count("cross-validated"),
        unknown=origins.count("unknown"),
        excluded_patients=scores.excluded_patients,
        excluded_slides=scores.excluded_slides,
        removed_patches=scores.removed_patches,
    )
