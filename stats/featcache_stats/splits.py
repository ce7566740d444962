"""Dividing patients into those who train a model, those who choose its settings and those who test it."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from featcache_stats.clinical.cells import folded
from featcache_stats.clinical.patients import PatientRows, PatientTable, read_rows
from featcache_stats.common.arrays import Ints
from featcache_stats.common.errors import DataError, examples
from featcache_stats.outcomes import Outcome

ROLES = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "validation": "validation", "valid": "validation", "val": "validation", "tune": "validation",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Split:
    """Rows of an outcome."""

    train: Ints
    validation: Ints
    test: Ints


def rotated_blocks(outcome: Outcome, *, folds: int = 4, repeats: int, seed: int) -> list[Split]:
    """Sort the patients by outcome, deal each block of `folds` at random, and rotate the roles.

    Each patient is tested once in each repeat. Four folds give Jiang et al.'s 50/25/25, five Chiu et al.'s 60/20/20.
    """
    _require_enough(outcome, folds)
    rng = np.random.default_rng(seed)
    return [split for _ in range(repeats) for split in _rotate(deal(outcome, folds, rng))]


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
    rng, splits = np.random.default_rng(seed), []
    for _ in range(repeats):
        fold = np.zeros(len(outcome), np.int64)
        dealer = StratifiedGroupKFold(min(folds, site.nunique()), shuffle=True, random_state=rng.integers(2**31))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # few censored patients are no fault
            for index, (_, rows) in enumerate(dealer.split(fold, outcome.strata()[0], site.to_numpy(str))):
                fold[rows] = index
        splits += _rotate(fold)
    return _checked(outcome, splits, "with each site kept whole", "merge small sites or split at random")


def from_file(outcome: Outcome, source: Any, *, seed: int) -> list[Split]:
    """Read splits from a table with a `role` for each patient (and a `split` if there are several), or with a `fold`.

    Unlisted patients take no part. A split without validation patients gets a quarter of its training ones.
    """
    listed = read_rows(source)
    table, known = listed.table, listed.ids.isin(outcome.patients)
    if not known.any():
        raise DataError(
            f"{table.name} has {examples(listed.ids, 3)}, and the cohort has {examples(outcome.patients, 3)}"
        )
    listed = listed.rows(known)
    role, group = table.find("role", "set", "subset"), table.find("split", "fold")
    if role is None and group is None:
        raise DataError(f'{table.name}: give each patient a "role" (train, validation or test) or a "fold"')
    if role is None and group is not None and folded(listed.table.text(group).iloc[0]) not in ROLES:
        fold = pd.factorize(PatientTable((listed,), {}).variable(group).reindex(outcome.patients), sort=True)[0]
        splits = _rotate(fold.astype(np.int64))
    elif role is not None and group is not None:
        names = listed.table.text(group)
        splits = [_roles(outcome, listed.rows(names == name), role) for name in names.unique()]
    else:
        splits = [_roles(outcome, listed, str(role or group))]
    rng = np.random.default_rng(seed)
    splits = [each if len(each.validation) else _with_validation(outcome, each, rng) for each in splits]
    return _checked(outcome, splits, table.name, "move patients between the roles")


def _require_enough(outcome: Outcome, folds: int) -> None:
    for group, count in outcome.counts().items():
        if count < folds:
            raise DataError(f'"{outcome.name}": {folds} folds need at least {folds} {group}, and there are {count}')


def deal(outcome: Outcome, folds: int, rng: np.random.Generator) -> Ints:
    """Give each patient a fold, so that the folds are alike in outcome."""
    stratum, key = outcome.strata()
    order = np.lexsort((rng.random(len(outcome)), key))
    fold, sizes = np.zeros(len(outcome), np.int64), np.zeros(folds)
    for each in np.unique(stratum):
        rows = order[stratum[order] == each]
        blocks, rest = divmod(len(rows), folds)
        smallest = np.lexsort((rng.random(folds), sizes))[:rest]  # a short last block evens out the folds
        sizes[smallest] += 1
        fold[rows] = np.r_[rng.permuted(np.tile(np.arange(folds), (blocks, 1)), axis=1).ravel(), smallest]
    return fold


def _rotate(fold: Ints) -> list[Split]:
    """Test each fold in turn and validate on the next. Fold -1 takes no part."""
    folds, splits = int(fold.max()) + 1, []
    for tested in range(folds):
        test, validation = fold == tested, (fold == (tested + 1) % folds) & (folds > 2)
        splits.append(Split(*map(np.flatnonzero, ((fold >= 0) & ~test & ~validation, validation, test))))
    return splits


def _roles(outcome: Outcome, listed: PatientRows, column: str) -> Split:
    if unknown := [each for each in listed.table.stated(column).unique() if folded(each) not in ROLES]:
        raise DataError(f"{listed.table.locate(column, unknown[0])} is not a role; write train, validation or test")
    roles = PatientTable((listed,), {}).categories(column).dropna().map(folded).map(ROLES).reindex(outcome.patients)
    return Split(*(np.flatnonzero(roles == role) for role in ("train", "validation", "test")))


def _with_validation(outcome: Outcome, split: Split, rng: np.random.Generator) -> Split:
    chosen = deal(outcome.take(split.train), 4, rng) == 0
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
