"""Reading scores, from a run, from any tool's table or from a clinical column, with what is known of their origin."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featcache_stats import tissue_amounts
from featcache_stats.clinical.cells import folded, name_key
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.clinical.rows import read_rows
from featcache_stats.clinical.tables import read_table
from featcache_stats.common.errors import DataError, UsageError, suggestion
from featcache_stats.common.options import parse
from featcache_stats.common.run_files import OUTCOMES, PREDICTIONS, SETTINGS, SLIDES, SPLITS, read_manifest
from featcache_stats.options import OutcomeOptions
from featcache_stats.outcomes import KINDS, Endpoint, Outcome
from featcache_stats.splitting_by_site import tested_together


@dataclass(frozen=True, eq=False)
class Scores:
    name: str
    table: PatientTable
    column: str = "score"
    external: frozenset[str] = frozenset()  # patients whom the score's model is known never to have seen
    cross_validated: frozenset[str] = frozenset()  # patients who are known to have helped to train it
    doubtful: frozenset[str] = frozenset()  # patients who may have trained the very models that scored them
    predicts: Endpoint | None = None  # what it was trained on
    threshold: float | None = None  # the share of positives in training
    amounts: pd.DataFrame | None = None  # of tissue, by patient
    groups: pd.Series | None = None  # of a run that was split by site: the patients who were always tested together
    outcome: OutcomeOptions | None = None  # of a run
    observed: pd.Series | None = None  # of a run: the first of each patient's outcome values
    run: Path | None = None

    @property
    def trained_kind(self) -> type[Outcome] | None:
        return KINDS.get(self.predicts.kind) if self.predicts else None

    def values(self, outcome: Outcome) -> pd.DataFrame:
        """The scores of all patients who have them: one column, or one for each class if `outcome` needs that."""
        if not outcome.score_classes:
            return self.single().to_frame(self.column)
        names = [f"{self.column}_{name}" for name in outcome.score_classes]
        if lacking := [name for name in names if not self.table.has(name)]:
            raise DataError(
                f'{self.name}: "{outcome.name}" has {len(names)} classes, so the scores need a column of probabilities '
                f'for each, such as "{lacking[0]}"; or set one class against the rest with --positive'
            )
        frame = pd.DataFrame({name: self.table.numbers(name) for name in names}).dropna()
        if not ((frame >= 0) & (frame <= 1)).all(axis=None):
            raise DataError(f"{self.table.describe(names[0])} and its kin must hold probabilities, from 0 to 1")
        return frame

    def single(self) -> pd.Series:
        if self.trained_kind and self.trained_kind.has_class_scores:
            raise DataError(
                f"{self.name} has a probability for each class ({self.predicts}); to use one of them, "
                "give its table as --table and the class's column as --scores"
            )
        return self.table.numbers(self.column).dropna()

    def judged(self, outcome: Outcome) -> Outcome:
        """The outcome, whose patients all have a score, with the strata within which these scores can be ranked."""
        return outcome.stratified(self.groups)

    def by_split(self, columns: Sequence[str]) -> pd.DataFrame | None:
        """These columns of each split's test scores, indexed by `split` and `patient_id`, where a run has them."""
        if self.run is None or not (self.run / SPLITS).is_file():
            return None
        return _tested(self.run, columns)


def read_scores(source: Any, id_names: Sequence[str] = ()) -> Scores:
    """Read a run's folder, a table with a `score` for each patient, or a Series indexed by patient."""
    if isinstance(source, pd.Series):
        source = source.rename("score").rename_axis("patient_id").reset_index()
    if not isinstance(source, str | Path):
        return _from_table("score", source, id_names)
    path = Path(source).expanduser().absolute()
    folder = path.parent if path.name == PREDICTIONS else path
    if (folder / SETTINGS).is_file() and (folder / PREDICTIONS).is_file():
        return _from_run(folder)
    if path.is_dir() and not (path / PREDICTIONS).is_file():
        runs = sorted(file.parent for file in path.glob(f"*/{PREDICTIONS}"))
        advice = f"name one of the runs in it, such as {runs[0]}" if runs else "give the folder of a finished fit-mil"
        raise DataError(f"{source}: this folder has no {PREDICTIONS}; {advice}")
    if path.is_dir():  # such as a study's chosen scores, which have splits and no models
        return replace(_from_table(folder.stem, path / PREDICTIONS, id_names), run=folder)
    return _from_table(folder.stem, source, id_names)


def read_named_scores(given: Iterable[Any], clinical: PatientTable, id_names: Sequence[str]) -> list[Scores]:
    """Read each of `--scores`: `SCORES`, `NAME=SCORES`, or from Python a dict of them by name."""
    found = []
    for name, source in _named(given, clinical):
        scores = _from_text(source, clinical, id_names) if isinstance(source, str) else read_scores(source, id_names)
        found.append(replace(scores, name=name or scores.name))
    keys = [name_key(scores.name) for scores in found]
    if twice := [scores.name for scores in found if keys.count(name_key(scores.name)) > 1]:
        raise UsageError(f'two scores are named "{twice[0]}"; name them, as in --scores first=RUN --scores second=RUN2')
    return found


def _named(given: Iterable[Any], clinical: PatientTable) -> Iterator[tuple[str | None, Any]]:
    for entry in given:
        if isinstance(entry, Mapping):
            yield from entry.items()
        elif isinstance(entry, str) and "=" in entry and not Path(entry).exists() and not clinical.has(entry):
            name, _, source = entry.partition("=")
            yield name.strip(), source.strip()
        else:
            yield None, entry


def _from_text(text: str, clinical: PatientTable, id_names: Sequence[str]) -> Scores:
    path = Path(text).expanduser()
    if clinical.has(text) and not (path.is_file() or (path / PREDICTIONS).is_file()):
        return Scores(text, clinical, text)
    if not text or not path.exists():
        headers = [header for source in clinical.sources for header in source.table.cells.columns]
        raise DataError(f'--scores: "{text}" is no file, run or column of the table{suggestion(text, headers)}')
    return read_scores(text, id_names)


def _from_table(name: str, source: Any, id_names: Sequence[str]) -> Scores:
    table = PatientTable((read_rows(source, ("patient_id", *id_names)),), {})
    origin = table.categories("origin").dropna().map(folded) if table.has("origin") else pd.Series(dtype=object)
    # The origin "unknown" reads as a missing value.
    predicts = table.categories("predicts").dropna().unique() if table.has("predicts") else []
    if len(predicts) > 1:
        raise DataError(f"{table.describe('predicts')} shows scores of several outcomes; keep one in each file")
    threshold = table.numbers("threshold").mean() if len(predicts) and table.has("threshold") else np.nan
    amounts = {}
    for key in filter(table.has, tissue_amounts.NAMES):
        with suppress(DataError):  # another tool's "slides" may name them, and the report says what was not checked
            amounts[key] = table.numbers(key)
    return Scores(
        name,
        table,
        external=frozenset(origin.index[origin == "external"]),
        cross_validated=frozenset(origin.index[origin == "cross-validated"]),
        doubtful=frozenset(table.patients.difference(origin.index) if len(predicts) and table.has("origin") else ()),
        predicts=Endpoint.decode(predicts[0]) if len(predicts) else None,
        threshold=None if np.isnan(threshold) else float(threshold),
        amounts=pd.DataFrame(amounts) if amounts else None,
        groups=table.categories("test_group").fillna("") if table.has("test_group") else None,
    )


def _from_run(folder: Path) -> Scores:
    scores = _from_table(folder.name, folder / PREDICTIONS, ())
    manifest = read_manifest(folder)
    try:
        outcome = parse(OutcomeOptions, manifest["outcome"])
    except (AttributeError, UsageError):
        raise DataError(f"{folder / SETTINGS}: these are not a run's settings; run fit-mil again") from None
    observed = None
    if (folder / OUTCOMES).is_file():
        texts = PatientTable((read_rows(folder / OUTCOMES),), {}).categories("observed")
        observed = texts.str.split().str[0].astype(float)
    groups = scores.groups
    if groups is None and manifest.get("options", {}).get("split_by_site"):  # version 1 has no column of them
        groups = _groups_from_splits(folder, scores.table.patients)
    return replace(
        scores,
        cross_validated=frozenset(scores.table.patients),
        predicts=Endpoint.decode(str(manifest["predicts"])),
        threshold=float(observed.mean()) if observed is not None and outcome.positive else None,
        amounts=_amounts(folder) if (folder / SLIDES).is_file() else None,
        groups=groups,
        outcome=outcome,
        observed=observed,
        run=folder,
    )


def _tested(folder: Path, columns: Sequence[str]) -> pd.DataFrame:
    table = read_table(folder / SPLITS)
    table = table.rows(table.text("role") == "test")
    index = pd.MultiIndex.from_arrays([table.text("split"), table.text("patient_id")], names=["split", "patient_id"])
    return pd.DataFrame({name: table.numbers(table.find(name) or name).to_numpy() for name in columns}, index)


def _groups_from_splits(folder: Path, patients: pd.Index) -> pd.Series:
    tested = _tested(folder, ()).reset_index().groupby("split").patient_id
    tests = [np.flatnonzero(patients.isin(ids)) for _, ids in tested]
    return pd.Series(tested_together(len(patients), tests), patients)


def _amounts(folder: Path) -> pd.DataFrame:
    table = read_table(folder / SLIDES)
    columns = {name: table.numbers(name) for name in ("patches", "pen") if table.find(name)}
    return tissue_amounts.per_patient(pd.DataFrame({"patient_id": table.text("patient_id"), **columns}))
