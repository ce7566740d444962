"""The predict command."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from featcache.commands.fit_mil import _scores
from featcache.commands.mil_options import ApplyOptions, SlideOptions
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, command, option

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True)
class PredictOptions(SlideOptions, ApplyOptions):
    out: Location = option("The table to write.", metavar="FILE.csv", path=True)

    def __post_init__(self) -> None:
        if not self.table and (self.where or self.id):
            raise UsageError("--where and --id need a --table")


@dataclass(frozen=True, kw_only=True)
class Prediction:
    file: Path
    predicts: str
    external: int  # patients whom no model saw
    cross_validated: int  # patients of the run, scored only by the models that did not see them
    excluded_patients: dict[str, list[str]]  # by the reason
    excluded_slides: dict[str, list[str]]
    removed_patches: dict[str, int]  # by the rule

    @property
    def predictions(self) -> "DataFrame":
        """The scores and their spread, indexed by patient."""
        return _scores(self.file)


@command(PredictOptions)
def predict(options: PredictOptions) -> Prediction:
    """Score the patients of a cache with a run's models.

    Each gets the mean score and its spread across the models. A patient who took part in the run, known by a slide's
    contents or by id, is scored only by the models that did not see them.
    """
    from featcache.mil.runs.predict import predict_patients

    return predict_patients(options)
