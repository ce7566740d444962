"""Dividing patients into those who train a model, those who choose its settings and those who test it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featcache_stats.clinical.split_files import read_split_file
from featcache_stats.common.arrays import Ints
from featcache_stats.common.errors import DataError, examples
from featcache_stats.outcomes import Outcome


@dataclass(frozen=True, eq=False)
class Split:
    """Rows of an outcome."""

    train: Ints
    validation: Ints
    test: Ints


def rotated_blocks(outcome: Outcome, *, folds: int = 4, repeats: int, seed: int) -> list[Split]:
    """Sort the patients by outcome, spread each block of `folds` over the folds, and rotate the roles.

    Each patient is tested once in each repeat. Four folds give Jiang et al.'s 50/25/25, five Chiu et al.'s 60/20/20.
    """
    _require_enough(outcome, folds)
    rng = np.random.default_rng(seed)
    return [split for _ in range(repeats) for split in _rotate(stratified_folds(outcome, folds, rng))]


def by_site(outcome: Outcome, sites: pd.Series | None, *, folds: int = 4, repeats: int, seed: int) -> list[Split]:
    """Rotate folds that keep each site whole and balance the outcome as far as that allows."""
    from sklearn.model_selection import StratifiedGroupKFold

    _require_enough(outcome, folds)
    if sites is None:
        raise DataError("splitting by site needs TCGA barcodes or a column of sites; name it with --site")
    site = sites.reindex(outcome.patients)
    if site.isna().any():
        raise DataError(f"no site for {examples(site.index[site.isna()])}; fill it in or drop them with --where")
    if site.nunique() < 3:
        raise DataError(f"splitting by site needs at least 3 sites, and there are {site.nunique()}")
    rng = np.random.default_rng(seed)
    splits = []
    for _ in range(repeats):
        fold = np.zeros(len(outcome), np.int64)
        splitter = StratifiedGroupKFold(min(folds, site.nunique()), shuffle=True, random_state=rng.integers(2**31))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # few censored patients are no fault
            for index, (_, rows) in enumerate(splitter.split(fold, outcome.fold_keys()[0], site.to_numpy(str))):
                fold[rows] = index
        splits += _rotate(fold)
    return _checked(outcome, splits, "with each site kept whole", "merge small sites or split at random")


def from_file(
    outcome: Outcome, source: Any, *, seed: int, slides: Mapping[str, str] | None = None, id_names: Sequence[str] = ()
) -> list[Split]:
    """Read splits from a split file or a folder of them, which may list the `slides` in place of their patients.

    Unlisted patients take no part. A split without validation patients gets a quarter of its training ones.
    """
    file = read_split_file(source, outcome.patients, slides=slides or {}, id_names=id_names)
    if file.folds is None:
        splits = [_by_role(roles.reindex(outcome.patients)) for roles in file.roles]
    else:
        fold, _ = pd.factorize(file.folds.reindex(outcome.patients), sort=True)
        splits = _rotate(fold.astype(np.int64))
    if not splits:
        raise DataError(f"{file.name} gives no patient of the cohort a fold; fill it in")
    rng = np.random.default_rng(seed)
    splits = [split if len(split.validation) else _with_validation(outcome, split, rng) for split in splits]
    return _checked(outcome, splits, file.name, "move patients between the roles")


def _require_enough(outcome: Outcome, folds: int) -> None:
    for group, count in outcome.counts().items():
        if count < folds:
            raise DataError(f'"{outcome.name}": {folds} folds need at least {folds} {group}, and there are {count}')


def stratified_folds(outcome: Outcome, folds: int, rng: np.random.Generator) -> Ints:
    """Give each patient a fold, so that the folds are alike in outcome."""
    stratum, key = outcome.fold_keys()
    order = np.lexsort((rng.random(len(outcome)), key))
    fold = np.zeros(len(outcome), np.int64)
    sizes = np.zeros(folds)
    for level in np.unique(stratum):
        rows = order[stratum[order] == level]
        blocks, rest = divmod(len(rows), folds)
        smallest = np.lexsort((rng.random(folds), sizes))[:rest]  # a short last block evens out the folds
        sizes[smallest] += 1
        fold[rows] = np.r_[rng.permuted(np.tile(np.arange(folds), (blocks, 1)), axis=1).ravel(), smallest]
    return fold


def _rotate(fold: Ints) -> list[Split]:
    """Test each fold in turn and validate on the next. Fold -1 takes no part."""
    folds = int(fold.max()) + 1
    splits = []
    for tested in range(folds):
        test = fold == tested
        validation = (fold == (tested + 1) % folds) & (folds > 2)
        splits.append(Split(*map(np.flatnonzero, ((fold >= 0) & ~test & ~validation, validation, test))))
    return splits


def _by_role(roles: pd.Series) -> Split:
    return Split(*(np.flatnonzero(roles == role) for role in ("train", "validation", "test")))


def _with_validation(outcome: Outcome, split: Split, rng: np.random.Generator) -> Split:
    chosen = stratified_folds(outcome.take(split.train), 4, rng) == 0
    return Split(split.train[~chosen], split.train[chosen], split.test)


def _checked(outcome: Outcome, splits: list[Split], origin: str, advice: str) -> list[Split]:
    for index, split in enumerate(splits, 1):
        if not len(split.test):
            raise DataError(f"{origin}: split {index} has no test patients; {advice}")
        for role, rows in (("training", split.train), ("validation", split.validation)):
            for group, count in outcome.take(rows).counts().items():
                if count == 0:
                    raise DataError(
                        f"{origin}: the {role} part of split {index} has no {group} and needs one; {advice}"
                    )
    return splits
