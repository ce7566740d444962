"""The heads on nine real tasks, beside two baselines on the same splits: the pooled out-of-sample C-index or AUC.

python -m benchmarks.cohorts [--minutes 2] [--repeats 8] [--model NAME]...

Each repeat of each model is kept in benchmarks/results/cohorts, so the same command goes on where it stopped. Delete
that folder after a change to training. A model is shown once it has all the repeats of all the tasks.

The later tables compare only patients of one site, of one fifth of the bag sizes, or both. A lead that is owed to the
site or to the amount of tissue vanishes there.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from benchmarks.tcga_tasks import CohortTask, tasks
from featcache.mil.data.bags import MemoryBags
from featcache.mil.heads.own import given_head
from featcache.mil.training.cross_validation import TrainingTask, fit_splits
from featcache.mil.training.presets import head_configs
from featcache_stats.common.files import replacing
from featcache_stats.splits import Split, rotated_blocks

RESULTS = Path(__file__).with_name("results") / "cohorts"
FOLDS = 4
PENALTIES = (10.0, 1.0, 0.1)  # on the mean loss
MODELS = ("auto", "extremes", "max", "abmil", "mean", "linear", "tuned-linear", "torchmil-abmil")


class TorchMilAttention(nn.Module):
    """torchmil's gated ABMIL over a 128-unit layer. It is trained by featcache's loop."""

    def __init__(self, width: int) -> None:
        from torchmil.models import ABMIL

        super().__init__()
        self.model = ABMIL((width,), gated=True, feat_ext=nn.Sequential(nn.Linear(width, 128), nn.ReLU()))

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.model(features, mask)


def tuned_linear(task: CohortTask, split: Split) -> np.ndarray:
    """lifelines' Cox model or scikit-learn's logistic one on the mean features, with the best-validating penalty."""
    means = np.array([bag.mean(0, dtype=float) for bag in task.bags])
    means = StandardScaler().fit(means[split.train]).transform(means)
    values = task.outcome.values[split.train]

    def scores(penalty: float) -> np.ndarray:
        if task.outcome.loss != "cox":
            model = LogisticRegression(C=1 / (penalty * len(values)), max_iter=1000)
            return model.fit(means[split.train], values).decision_function(means)
        table = pd.DataFrame(means[split.train]).rename(columns=str).assign(time=values[:, 0], event=values[:, 1])
        with warnings.catch_warnings(action="ignore"):
            return means @ CoxPHFitter(penalizer=penalty).fit(table, "time", "event").params_.to_numpy()

    validation = task.outcome.take(split.validation)
    best = max(map(scores, PENALTIES), key=lambda found: validation.metric(found[split.validation]))
    return (best[split.test] - best[split.validation].mean()) / best[split.validation].std()


def one_repeat(task: CohortTask, model: str, repeat: int) -> np.ndarray:
    """Score each patient once, by the splits that `fit-mil` has in that repeat."""
    splits = dict(list(enumerate(rotated_blocks(task.outcome, repeats=repeat + 1, seed=0), 1))[-FOLDS:])
    if model == "tuned-linear":
        tested = {number: tuned_linear(task, split) for number, split in splits.items()}
    else:
        head = given_head(TorchMilAttention if model == "torchmil-abmil" else model)
        training = TrainingTask.of(head, task.outcome, head_configs(head, {}, {}), seed=0)
        tested = {own.number: own.test_scores for own in fit_splits(training, MemoryBags.of(task.bags), splits)}
    scores = np.empty(len(task.outcome))
    for number, split in splits.items():
        scores[split.test] = tested[number]
    return scores


def path_of(task: CohortTask, model: str, repeat: int) -> Path:
    return RESULTS / model / f"{task.name} {repeat + 1}.npy"


def sizes(task: CohortTask) -> np.ndarray:
    return np.array([len(bag) for bag in task.bags])


def size_fifths(task: CohortTask) -> np.ndarray:
    return pd.qcut(sizes(task), 5, labels=False, duplicates="drop")


STRATA: dict[str, Callable[[CohortTask], Sequence[np.ndarray]]] = {
    "Pooled": lambda task: [],
    "Within sites": lambda task: [task.sites],
    "Within bag sizes": lambda task: [size_fifths(task)],
    "Within both": lambda task: [task.sites, size_fifths(task)],
}


def tables(cohorts: Sequence[CohortTask], models: Sequence[str], repeats: int) -> Iterator[str]:
    done = [
        model
        for model in models
        if all(path_of(task, model, repeat).exists() for task in cohorts for repeat in range(repeats))
    ]
    for title, strata in STRATA.items():
        rows = {}
        for task in cohorts:
            outcome = task.outcome
            for labels in strata(task):
                outcome = outcome.stratified(labels)
            scores = [np.mean([np.load(path_of(task, model, one)) for one in range(repeats)], 0) for model in done]
            rows[task.name] = [outcome.metric(own) for own in (*scores, sizes(task))]
        rows["Mean"] = np.mean(list(rows.values()), 0).tolist()
        yield f"\n| {title}, {FOLDS * repeats} splits | {' | '.join(done)} | Bag size alone |"
        yield "|" + " --- |" * (len(done) + 2)
        yield from (f"| {name} | {' | '.join(f'{value:.3f}' for value in row)} |" for name, row in rows.items())
    if lacking := [model for model in models if model not in done]:
        yield f"\nUnfinished: {', '.join(lacking)}. Give the same command again."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=2, help="start nothing more after this long")
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--model", action="append", choices=MODELS)
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    models = arguments.model or MODELS
    cohorts = list(tasks())
    for repeat, model, task in product(range(arguments.repeats), models, cohorts):
        path = path_of(task, model, repeat)
        if not path.exists() and time.monotonic() < deadline:
            scores = one_repeat(task, model, repeat)
            with replacing(path) as partial, partial.open("wb") as file:
                np.save(file, scores)
    print(*tables(cohorts, models, arguments.repeats), sep="\n")


if __name__ == "__main__":
    main()
