"""What fit-mil returns and prints."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featcache.commands.mil_results import CohortResult
from featcache.mil.heads.registry import head_named
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError, counted
from featcache_stats.common.results import Result
from featcache_stats.common.run_files import CURVES, PREDICTIONS
from featcache_stats.common.spelling import spelled

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from featcache.mil.explain import drawing
    from featcache.mil.runs import tables
else:
    pd = deferred("pandas")
    drawing = deferred("featcache.mil.explain.drawing")
    tables = deferred("featcache.mil.runs.tables")


@dataclass(frozen=True, kw_only=True)
class RunSummary(CohortResult):
    """One outcome's run. `metrics` is empty while other jobs have yet to finish their splits."""

    folder: Path
    predicts: str
    head: str
    members: list[dict[str, Any]]  # the `head`, `features` and mean `share` of each model that a split combines
    patients: int
    slides: int
    patches: int
    splits: int
    finished_splits: int
    metrics: dict[str, float | None]  # of the pooled out-of-sample scores; the outcome's own metric is the first
    within_splits: bool  # the metrics compare only patients who were tested together, since sites were kept whole
    warnings: list[str]

    @property
    def predictions(self) -> "pd.DataFrame":
        """The pooled out-of-sample scores, indexed by patient."""
        return tables.read_predictions(self.folder / PREDICTIONS)

    @property
    def curves(self) -> "pd.DataFrame":
        """Each split's `train_loss` and `validation_loss` after each `epoch`, and whether that one was `chosen`."""
        return pd.read_csv(self.folder / CURVES)

    def plot(self) -> "Figure":
        """Return a matplotlib figure of the learning curves."""
        return drawing.draw_curves(f"{self.predicts}, by {self.head}", self.curves)

    def to_frame(self) -> "pd.DataFrame":
        """Return the `predictions`, or an empty table while there are none."""
        return self.predictions if self.metrics else pd.DataFrame()

    def __str__(self) -> str:
        sizes = [counted(self.patients, "patient"), counted(self.slides, "slide"), counted(self.patches, "patch")]
        lines = [f"{self.predicts}, by {head_named(self.head).title}: {', '.join(sizes)}", *self._exclusion_lines()]
        if not self.metrics:
            lines.append(
                f"  {self.finished_splits} of {self.splits} splits are in {self.folder}; the last job pools them"
            )
            return "\n".join(lines)
        metrics = (f"{name} {'undefined' if value is None else f'{value:.3f}'}" for name, value in self.metrics.items())
        pooling = "within splits, pooled" if self.within_splits else "pooled"
        lines.append(f"  Out of sample, {pooling} over {counted(self.splits, 'split')}: {', '.join(metrics)}")
        if len(self.members) > 1:
            lines.append(f"  Mean shares: {_shares(self.members)}")
        lines += [f"  Warning: {warning}" for warning in self.warnings]
        return spelled("\n".join([*lines, f"  Run: {self.folder}"]))


def _shares(members: Sequence[dict[str, Any]]) -> str:
    by_set: dict[str, list[str]] = {}
    for member in members:
        by_set.setdefault(member["features"], []).append(f"{member['head']} {member['share']:.0%}")
    return "; ".join((f"{name} by " if len(by_set) > 1 else "") + ", ".join(heads) for name, heads in by_set.items())


@dataclass(frozen=True)
class FitResult(Result):
    """One run, or one for each label. The properties are those of the only run."""

    runs: tuple[RunSummary, ...]

    @property
    def _only(self) -> RunSummary:
        if len(self.runs) > 1:
            raise UsageError("this fit has a run for each label; choose one of its .runs")
        return self.runs[0]

    @property
    def folder(self) -> Path:
        return self._only.folder

    @property
    def metrics(self) -> dict[str, float | None]:
        return self._only.metrics

    @property
    def predictions(self) -> "pd.DataFrame":
        return self._only.predictions

    @property
    def curves(self) -> "pd.DataFrame":
        return self._only.curves

    def plot(self) -> "Figure":
        """Return a matplotlib figure of the learning curves."""
        return self._only.plot()

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each run, with its metrics."""
        return pd.DataFrame(
            {"predicts": run.predicts, "head": run.head, "patients": run.patients, **run.metrics} for run in self.runs
        )

    def __str__(self) -> str:
        return "\n".join(map(str, self.runs))
