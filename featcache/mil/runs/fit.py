"""Training the splits that each run still lacks, and pooling them once all are there."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing

from featcache.mil.data.cohort import slides_of
from featcache.mil.data.signatures import refuse_twins
from featcache.mil.runs.checkpoints import read_checkpoint, write_checkpoint
from featcache.mil.runs.familiarity import BagSampler
from featcache.mil.runs.plan import RunPlan
from featcache.mil.runs.results import write_results
from featcache.mil.sources import BagSource, Resources, open_source
from featcache.mil.training.cross_validation import TrainingTask
from featcache.progress import progress_bar
from featcache_stats.common.errors import counted

log = logging.getLogger(__name__)


def train_runs(
    plans: Sequence[RunPlan],
    resources: Resources,
    *,
    share: tuple[int, int] = (1, 1),
    overwrite: bool = False,
    allow_twins: bool = False,
) -> None:
    """Train the Ith of N shares of each run's missing splits. Runs that need the same bags read them once."""
    alike: dict[object, list[RunPlan]] = {}
    for plan in plans:
        settings = plan.manifest.settings
        bags = (settings.slides, settings.patches, settings.finetuning, settings.head.name, settings.configs)
        alike.setdefault(bags, []).append(plan)
    with ExitStack() as claims:
        for plan in plans:
            claims.enter_context(plan.folder.claimed(plan.manifest))
            plan.folder.check(plan.manifest, plan.changes, overwrite=overwrite)  # another fit may have just ended
        for group in alike.values():
            _train_on_same_bags(group, resources, share, overwrite=overwrite, allow_twins=allow_twins)


def _task(plan: RunPlan) -> TrainingTask:
    settings = plan.manifest.settings
    return TrainingTask.of(plan.head, plan.outcome, settings.configs, settings.seed)


def _train_on_same_bags(
    plans: Sequence[RunPlan], resources: Resources, share: tuple[int, int], *, overwrite: bool, allow_twins: bool
) -> None:
    first = plans[0]
    settings = first.manifest.settings
    patient_ids = sorted({patient.id for plan in plans for patient in plan.patients})
    patients = [first.cohort.patients[patient] for patient in patient_ids]
    signatures = BagSampler(first.feature_set, patients, (slide.id for slide in slides_of(patients)))
    with open_source(
        first.feature_set, patients, first.head, settings.finetuning, resources,
        signatures=signatures, only_means=_task(first).needs_only_means, views=first.views, other_sets=first.other_sets,
    ) as source:  # fmt: skip
        by_plan = [signatures.of([slide.id for slide in slides_of(plan.patients)]) for plan in plans]
        for plan, own in zip(plans, by_plan, strict=True):
            if not allow_twins:
                refuse_twins(plan.patients, own)
        for plan in plans:
            _train(plan, source, signatures, share, overwrite=overwrite)


def _train(
    plan: RunPlan, source: BagSource, signatures: BagSampler, share: tuple[int, int], *, overwrite: bool
) -> None:
    job, jobs = share
    folder = plan.folder
    resumes = folder.holds(plan.manifest) and not (overwrite and folder.whole)
    missing = plan.missing_splits() if resumes else dict(enumerate(plan.splits, 1))
    splits = {number: split for number, split in missing.items() if (number - 1) % jobs == job - 1}
    task = _task(plan)
    done = len(plan.splits) - len(missing)
    log.info(
        "Training %s on %s (%s): %s%s", task.head.name, counted(len(plan.patients), "patient"), plan.manifest.predicts,
        counted(len(splits), "split"), f", with {done} of {len(plan.splits)} done before" if done else "",
    )  # fmt: skip
    models = source.train(task, plan.patients, splits)
    if not resumes:
        folder.begin(plan.manifest)  # only now, so that a fit that cannot start costs no earlier run
    with closing(models), progress_bar("Training", total=len(splits), unit="split") as bar:
        for model in models:
            write_checkpoint(folder.model_path(model.number), model, plan.manifest.id)
            bar.update()
    if not plan.missing_splits():
        paths = map(folder.model_path, range(1, len(plan.splits) + 1))
        write_results(plan, [read_checkpoint(path, plan.manifest.id) for path in paths], signatures)
