"""The fit-mil command."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from featcache.cache.store import Cache
from featcache.commands.fit_result import FitResult, RunSummary
from featcache.commands.mil_options import FinetuneOptions, MachineOptions, SelectionOptions, SlideOptions, SplitOptions
from featcache.commands.options import CacheOptions
from featcache.mil.heads.own import given_head
from featcache.mil.heads.registry import HEAD_NAMES
from featcache.mil.runs.settings import RunSettings
from featcache.mil.training.parameters import TrainingValues, checked_grid
from featcache.mil.training.presets import DEFAULT_OPTIONS, PRESETS, preset_configs
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, command, option, read_share
from featcache_stats.common.run_files import SETTINGS
from featcache_stats.common.spelling import spelled
from featcache_stats.options import OutcomeOptions, TableOptions

if TYPE_CHECKING:
    from featcache.mil import sources
    from featcache.mil.runs import fit, plan
    from featcache_stats import outcomes
    from featcache_stats.clinical import patients
else:
    sources = deferred("featcache.mil.sources")
    fit = deferred("featcache.mil.runs.fit")
    plan = deferred("featcache.mil.runs.plan")
    outcomes = deferred("featcache_stats.outcomes")
    patients = deferred("featcache_stats.clinical.patients")

log = logging.getLogger(__name__)

# Where and how a run was computed does not change it. Nor is any path recorded, which can name a patient.
_UNRECORDED = {"split", "overwrite", "device", "memory", "leave_out", "allow_twins"}


@dataclass(frozen=True, kw_only=True)
class _FitBasics(Options):
    out: Location = option("The run's folder.", metavar="RUN", path=True)
    head: Any = option(
        f"How a bag's patches are pooled: {', '.join(HEAD_NAMES)}; or your own nn.Module, as MODULE:CLASS. auto "
        f"combines several.  [default: {DEFAULT_OPTIONS['head']}]",
        None,
        metavar="NAME",
    )
    preset: Literal["jiang", "chiu"] | None = option("A paper's recipe; other options override it.", None)
    search: Sequence[str] = option(
        "Values that each split tries on its own validation patients, as in learning_rate=1e-4,1e-3.",
        (),
        metavar="NAME=A,B",
    )
    split: str | None = option("Train only the Ith of N shares of the splits, as one of N jobs.", None, metavar="I/N")
    overwrite: bool = option("Replace the folder's run, unless it is this one and unfinished.", False)
    allow_twins: bool = option("Train although slides of different patients have the features of one scan.", False)


@dataclass(frozen=True, kw_only=True)
class FitOptions(
    MachineOptions, FinetuneOptions, TrainingValues, SelectionOptions, SlideOptions, SplitOptions, _FitBasics,
    OutcomeOptions, TableOptions, CacheOptions,
):  # fmt: skip
    features: Sequence[str] = option(  # type: ignore[assignment]
        "The feature set, where the cache holds several. Give more than one to combine them.", (), metavar="SET"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.table:
            raise UsageError("--table is required")
        if not self.has_outcome:
            raise UsageError("give an outcome: --time with --event, or --label, or --target")
        if self.split_file is not None and (self.repeats or self.folds or self.split_by_site or self.site):
            raise UsageError("--split-file decides the splits, so leave out --repeats, --folds and the site options")
        self.check_finetuning(has_label=bool(self.label))
        read_share("split", self.split)
        head = self.settings().head
        if self.finetune and (head.members or head.solved or len(self.features) > 1):
            raise UsageError(
                "--finetune trains one encoder for one head, so give one --features, and a --head other than auto "
                "or extremes"
            )

    def settings(self) -> RunSettings:
        """Fill in what was left to the preset or to the defaults, and note what was not."""
        recorded = [field for field in fields(self) if field.name not in _UNRECORDED and not field.metadata["path"]]
        values = {field.name: getattr(self, field.name) for field in recorded}
        stated = {field.name for field in recorded if values[field.name] != field.default}
        defaults = DEFAULT_OPTIONS | ({"head": "mean"} if self.finetune else {}) | dict(PRESETS[self.preset].options)
        values["split_file"] = self.split_file is not None
        if values["split_file"]:
            stated.add("split_file")
            del defaults["folds"], defaults["repeats"]
        values |= {name: value for name, value in defaults.items() if values[name] is None}
        values["with_pixels"] |= self.finetune is not None
        head = given_head(values["head"])
        values["head"] = head.name
        if head.fingerprint:
            values["head_code"] = head.fingerprint
            stated.add("head_code")

        untrained = RunSettings.from_values(values, stated, ())
        grid = checked_grid(self._searched(), self.stated_values())
        preset = untrained.finetuning.adapt(PRESETS[self.preset])
        return replace(untrained, head=head, configs=tuple(preset_configs(head, preset, self.stated_values(), grid)))

    def _searched(self) -> dict[str, list[str]]:
        searched = {}
        for text in self.search:
            typed, _, values = text.partition("=")
            name = typed.strip().strip("-").replace("-", "_")
            if not values or name in searched:
                raise UsageError(f'--search "{text}": write NAME=A,B, once for each name')
            searched[name] = [value.strip() for value in values.split(",")]
        return searched


@command(FitOptions)
def fit_mil(options: FitOptions) -> FitResult:
    """Train and cross-validate a model on cached features.

    Every patient's score comes from models that never saw them. Given again, the same command resumes an interrupted
    run and reports a finished one. With several labels, each gets a run of its own in a folder under RUN.

    Returns
    -------
    FitResult
        Its `runs`, one for each label, have the `folder`, the `metrics`, the out-of-sample `predictions` and a
        `plot()` of the learning curves.

    Examples
    --------
    >>> import featcache, pandas as pd
    >>> from featcache.synthetic.features import example_cache
    >>> cache = example_cache("cache", slides=16)
    >>> table = pd.DataFrame({"patient_id": [f"slide-{number}" for number in range(1, 17)], "idh": [0, 1] * 8})
    >>> run = featcache.fit_mil(cache, table=table, label="idh", repeats=1, out="run")
    >>> list(run.metrics), run.predictions.shape
    (['AUC', 'UAR', 'F1', 'accuracy'], (16, 1))
    """
    plans = plan_runs(options, afresh=options.overwrite)
    for planned in plans:
        planned.folder.check(planned.manifest, planned.changes, overwrite=options.overwrite)
    due = [planned for planned in plans if options.overwrite or not planned.done]
    for planned in plans:
        if planned not in due:
            log.info("%s already holds this run; %s", planned.folder.path, spelled("--overwrite trains it again"))
    if due:
        resources = sources.Resources(
            device=options.device, memory=options.memory, scratch=Path(options.out), encoder=options.encoder
        )
        share = read_share("split", options.split)
        fit.train_runs(due, resources, share=share, overwrite=options.overwrite, allow_twins=options.allow_twins)
    return FitResult(tuple(map(_summary, plans)))


def plan_runs(options: FitOptions, *, afresh: bool = False) -> "list[plan.RunPlan]":
    """Read the tables, match them to the cache, select the patches and draw the splits."""
    cache = Cache(options.cache)
    feature_sets = [cache.open_set(name) for name in options.features] or [cache.open_set()]
    if len({feature_set.name for feature_set in feature_sets}) < len(feature_sets):
        raise UsageError("--features names one set twice")
    table = patients.read_patients(options)
    read = outcomes.read_outcomes(table, options)
    planner = plan.RunPlanner(
        feature_sets, table, split_file=options.split_file, id_names=options.id, leave_out=options.leave_out
    )
    return planner.plan(read, options.settings(), Path(options.out), afresh=afresh)


def why_out_of_date(options: FitOptions) -> list[str]:
    """Say why the run of one outcome would be trained; nothing if it is finished and current. Nothing is written."""
    if not (Path(options.out) / SETTINGS).is_file():
        return ["it has not been made"]
    (planned,) = plan_runs(options)
    return planned.changes or ([] if planned.done else ["it is unfinished"])


def _summary(planned: "plan.RunPlan") -> RunSummary:
    metrics = planned.folder.metrics() if planned.folder.finished else {}
    return RunSummary(
        folder=planned.folder.path,
        predicts=planned.manifest.predicts,
        head=planned.manifest.settings.head.name,
        members=metrics.get("members", []),
        patients=len(planned.patients),
        slides=sum(len(patient.slides) for patient in planned.patients),
        patches=sum(patient.patches for patient in planned.patients),
        splits=planned.manifest.splits,
        finished_splits=len(planned.splits) - len(planned.missing_splits()),
        metrics=metrics.get("pooled", {}),
        within_splits=metrics.get("within_splits", False),
        warnings=metrics.get("warnings", []),
        excluded_patients=planned.outcome.excluded,
        excluded_slides=planned.cohort.excluded_slides,
        removed_patches=planned.removed_patches,
    )
