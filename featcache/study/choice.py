"""A fair figure for the best of several runs: each split chooses among them on its own validation patients."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from featcache.mil.runs.folder import RunFolder
from featcache.study.steps import Fit
from featcache_stats.clinical.tables import read_table, write_table
from featcache_stats.common.outputs import OutputKind
from featcache_stats.common.run_files import PREDICTIONS, SPLITS
from featcache_stats.comparison.training import TRAINING, Training
from featcache_stats.scores import Scores

_CHOSEN = OutputKind("a study's chosen scores")


@dataclass(frozen=True, eq=False)
class Choice:
    """The runs must share their splits."""

    runs: Sequence[Path]
    taken: Sequence[int]  # by each split: an index into `runs`
    overall: int  # the run that did best on all the validation patients
    tests: pd.DataFrame  # `split`, `patient_id` and the scores of the run that the split took

    @classmethod
    def among(cls, runs: Sequence[Path], columns: Sequence[str]) -> "Choice":
        results = [RunFolder(run).metrics()["splits"] for run in runs]
        validation = pd.DataFrame([[split["validation"] for split in splits] for splits in results], dtype=float)
        best = validation.fillna(-np.inf).to_numpy().argmax(axis=0)
        overall = validation.mean(axis=1).fillna(-np.inf).to_numpy().argmax()
        tests = [_test_scores(run, columns) for run in runs]
        taken = pd.concat(test[best[test["split"] - 1] == index] for index, test in enumerate(tests))
        return cls(runs, best.tolist(), int(overall), taken)

    @property
    def pooled(self) -> pd.DataFrame:
        return self.tests.drop(columns="split").groupby("patient_id").mean()

    @property
    def wins(self) -> list[int]:
        """How many splits took each run."""
        return [self.taken.count(index) for index in range(len(self.runs))]

    def write(self, folder: Path, like: Scores, *, root: Path) -> None:
        """Write what compare-clinical reads of a run. `like` holds the scores of one of the runs."""
        table = self.pooled.assign(predicts=str(like.predicts), origin="cross-validated")
        if like.threshold is not None:
            table["threshold"] = like.threshold
        if like.groups is not None:
            table["test_group"] = like.groups
        if like.amounts is not None:
            table = table.join(like.amounts)
        for name, frame in {PREDICTIONS: table.reset_index(), SPLITS: self.tests.assign(role="test")}.items():
            with _CHOSEN.writing(folder / name, root=root) as partial:
                write_table(partial, frame)
        with _CHOSEN.writing(folder / TRAINING, root=root) as partial:
            partial.write_bytes(self._training().to_json())

    def _training(self) -> Training:
        """An option on which the runs differ is left blank."""
        each_run = [training for run in self.runs if (training := Training.read(run))]
        used = [each_run[index] for index in sorted(set(self.taken))]
        first = each_run[self.overall]
        heads = Counter(each_run[index].heads_by_split[split] for split, index in enumerate(self.taken))
        recipes = [recipe for training in used for recipe in training.recipes]
        return replace(
            first,
            recipes=tuple(recipe for place, recipe in enumerate(recipes) if recipe not in recipes[:place]),
            options={
                name: value if all(training.options[name] == value for training in each_run) else None
                for name, value in first.options.items()
            },
            schedules=tuple(schedule for training in each_run for schedule in training.schedules),
            heads_by_split=tuple(heads.elements()),
            shares={},
            runs=tuple(run.name for run in self.runs),
        )


def chosen_folder(out: Path, outcome: str) -> Path:
    return out / "chosen" / outcome


def sharing_splits(fits: Sequence[Fit]) -> list[Fit]:
    """Find the largest group of runs with the same patients in the same splits, without looking at any result."""
    groups: dict[tuple[str, str], list[Fit]] = {}
    for fit in fits:
        groups.setdefault(RunFolder(fit.output).split_digests(), []).append(fit)
    return max(groups.values(), key=len)


def _test_scores(run: Path, columns: Sequence[str]) -> pd.DataFrame:
    table = read_table(run / SPLITS)
    table = table.rows(table.text("role") == "test")
    keys = {"split": table.numbers("split").astype(int), "patient_id": table.text("patient_id")}
    return pd.DataFrame(keys | {name: table.numbers(name) for name in columns})
