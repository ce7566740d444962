"""fit-mil: train the splits that each run still lacks, and pool them once all are there."""

import logging
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import torch

from featcache.cache.recipe import digest
from featcache.commands.fit_mil import FitOptions, FitResult, RunSummary
from featcache.encoders.devices import choose_devices
from featcache.mil.data.bags import Bags, BagSubset
from featcache.mil.data.loading import cached_bags
from featcache.mil.heads.registry import HEADS
from featcache.mil.runs.checkpoints import read_model, write_model
from featcache.mil.runs.plan import Fit, Plan, plan_fit
from featcache.mil.runs.results import write_results
from featcache.mil.training.cross_validation import Model, Task, fit_group, fit_splits, groups
from featcache.mil.training.estimate import Estimate
from featcache.mil.training.objectives import OBJECTIVES
from featcache.progress import progress_bar
from featcache_stats.common.errors import DataError, counted
from featcache_stats.common.options import read_share
from featcache_stats.common.run_files import METRICS
from featcache_stats.splits import Split

log = logging.getLogger(__name__)


def fit(options: FitOptions) -> FitResult:
    plan, device = plan_fit(options), choose_devices(options.device)[0]
    for each in plan.fits:
        each.folder.check(each.settings, overwrite=options.overwrite)
    wanted = [each for each in plan.fits if options.overwrite or not each.folder.whole]
    if not wanted and options.split is None:
        raise DataError(f"{options.out} already holds this run, finished; train it again with --overwrite")

    ids = sorted({patient.id for each in wanted for patient in each.patients})
    with ExitStack() as stack:
        loaded = None
        if wanted and not options.finetune:
            reading = cached_bags(
                plan.feature_set, [plan.cohort.patients[each] for each in ids], device, memory=options.memory,
                scratch=Path(options.out), only_means=_task(plan, wanted[0]).needs_only_means, views=plan.views,
            )  # fmt: skip
            loaded = stack.enter_context(reading)
        places = {patient: place for place, patient in enumerate(ids)}
        for each in wanted:
            _train(plan, each, loaded and BagSubset(loaded, [places[patient.id] for patient in each.patients]), device)
    return FitResult(tuple(_summary(plan, each) for each in plan.fits))


def _task(plan: Plan, fit: Fit) -> Task:
    return Task(HEADS[plan.head], OBJECTIVES[fit.outcome.loss](fit.outcome), plan.schedules, plan.options.seed)


def _missing(fit: Fit) -> dict[int, Split]:
    return {number: split for number, split in enumerate(fit.splits, 1) if not fit.folder.model_path(number).exists()}


def _train(plan: Plan, fit: Fit, bags: Bags | None, device: torch.device) -> None:
    """Train this job's share of the missing splits. Without `bags`, each split makes its own by fine-tuning."""
    job, jobs = read_share("split", plan.options.split)
    identity, task = digest(fit.settings), _task(plan, fit)
    missing = _missing(fit) if fit.folder.resumes(fit.settings) else dict(enumerate(fit.splits, 1))
    splits = {number: split for number, split in missing.items() if (number - 1) % jobs == job - 1}
    done = len(fit.splits) - len(missing)
    log.info(
        "Training %s on %s (%s): %s%s", plan.head, counted(len(fit.patients), "patient"), fit.outcome.description,
        counted(len(splits), "split"), f", with {done} of {len(fit.splits)} done before" if done else "",
    )  # fmt: skip
    models = _tuned_models(plan, fit, task, splits, device) if bags is None else _models(task, bags, splits)
    fit.folder.begin(fit.settings)  # only now, so that a fit that cannot start costs no earlier run
    with closing(models), progress_bar("Training", total=len(splits), unit="split") as bar:
        for model in models:
            write_model(fit.folder.model_path(model.number), model, identity)
            bar.update()
    if not _missing(fit):
        numbers = range(1, len(fit.splits) + 1)
        write_results(plan, fit, [read_model(fit.folder.model_path(number), identity) for number in numbers])


def _models(task: Task, bags: Bags, splits: Mapping[int, Split]) -> Generator[Model, None, None]:
    sizes = [len(splits[min(group)].train) for group in groups(task, bags, splits)]
    return fit_splits(task, bags, splits, Estimate(task.schedules, sizes).step)


def _tuned_models(
    plan: Plan, fit: Fit, task: Task, splits: Mapping[int, Split], device: torch.device
) -> Generator[Model, None, None]:
    from featcache.mil.finetune.tuner import Tuner

    tuner = Tuner(plan.options, plan.feature_set, fit.patients, device)
    tuner.announce(task, splits)
    return (fit_group(task, tuner.bags(task, number, split), {number: split})[0] for number, split in splits.items())


def _summary(plan: Plan, fit: Fit) -> RunSummary:
    return RunSummary(
        folder=fit.folder.path,
        predicts=fit.outcome.description,
        head=plan.head,
        patients=len(fit.patients),
        slides=sum(len(patient.slides) for patient in fit.patients),
        patches=sum(patient.patches for patient in fit.patients),
        splits=len(fit.splits),
        finished_splits=len(fit.splits) - len(_missing(fit)),
        metrics=fit.folder.read_json(METRICS)["pooled"] if fit.folder.finished else {},
        excluded_patients=fit.outcome.excluded,
        excluded_slides=plan.cohort.excluded_slides,
        removed_patches=fit.removed_patches,
    )
