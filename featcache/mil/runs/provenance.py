"""Who took part in a run, and so which of its models may score a patient."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from featcache.cache.slide import SlideRecord
from featcache.mil.data.cohort import owner
from featcache.mil.data.signatures import SlideSignatures
from featcache.mil.data.twins import SIGNATURE, Signatures, match_twins
from featcache.mil.runs.folder import RunFolder
from featcache_stats.clinical.cells import tcga_patient
from featcache_stats.clinical.tables import read_table
from featcache_stats.common.errors import DataError, counted, examples
from featcache_stats.common.run_files import OTHER_SLIDES, SIGNATURES, SLIDES, SPLITS
from featcache_stats.common.spelling import spelled

log = logging.getLogger(__name__)

Origin = Literal["external", "cross-validated", "unknown"]


@dataclass(frozen=True)
class Standing:
    """A patient's relation to a run."""

    splits: list[int]  # whose models did not learn from the patient
    origin: Origin


def _rows(path: Path, *columns: str) -> Iterator[tuple[Any, ...]]:
    if path.read_bytes().count(b"\n") < 2:  # only a header
        return iter(())
    table = read_table(path)
    return zip(*(table.text(column) for column in columns), strict=True)


class Participants:
    """A run's patients and slides. Validation patients chose a model's epoch and scale, so it has seen them too."""

    def __init__(self, folder: RunFolder) -> None:
        own = folder.files()
        if lost := [
            path.name for path in own if path.name in (SLIDES, SPLITS, OTHER_SLIDES, SIGNATURES) and not path.is_file()
        ]:
            raise DataError(f"{folder.path} has lost {examples(lost)}; give its fit-mil command again to restore it")
        self._splits = set(range(1, folder.manifest().splits + 1))
        self._seen_by: dict[str, set[int]] = {}
        self._tested_by: dict[str, set[int]] = {}
        for patient, number, role in _rows(folder.path / SPLITS, "patient_id", "split", "role"):
            (self._tested_by if role == "test" else self._seen_by).setdefault(patient, set()).add(int(number))
        columns = ("patient_id", "slide_id", "fingerprint")
        self._trained = list(_rows(folder.path / SLIDES, *columns))
        others = list(_rows(folder.path / OTHER_SLIDES, *columns)) if folder.path / OTHER_SLIDES in own else []
        self._by_fingerprint = {
            fingerprint: patient for patient, _, fingerprint in others + self._trained if fingerprint
        }
        self._by_slide_id = {slide_id: patient for patient, slide_id, _ in others + self._trained}
        self._trained_fingerprints = {fingerprint for _, _, fingerprint in self._trained}
        self._signatures = self._read_signatures(folder.path / SIGNATURES) if folder.path / SIGNATURES in own else None

    def _read_signatures(self, path: Path) -> Signatures:
        try:
            signatures = np.load(path, allow_pickle=False)
            if signatures.dtype == SIGNATURE and signatures.shape == (len(self._trained),):
                return signatures
        except (ValueError, EOFError):
            pass
        raise DataError(f"{path} is damaged; delete it, and give the same fit-mil command to restore it")

    @property
    def trained_slides(self) -> list[tuple[str, str, str]]:
        """The patient, id and fingerprint of each slide that was in a bag."""
        return self._trained

    @property
    def slide_owners(self) -> dict[str, str]:
        """The patient of each slide that the cache had, by its id."""
        return self._by_slide_id

    def unseen_splits(self, patients: set[str]) -> list[int]:
        """List the splits that learnt from none of these patients of the run."""
        return sorted(self._splits.difference(*(self._seen_by.get(patient, ()) for patient in patients)))

    def tested_splits(self, patient: str) -> list[int]:
        """List the splits whose mean is the patient's score in the run. A user's own splits may leave others unseen."""
        return sorted(self._tested_by.get(patient, ()))

    def trained_on(self, record: SlideRecord) -> bool:
        return record.fingerprint in self._trained_fingerprints

    def patient_of(self, record: SlideRecord) -> str | None:
        """Name the patient that this file had when the run was trained, if it was in the cache then."""
        return self._by_fingerprint.get(record.fingerprint)

    def twins(self, signatures: Signatures) -> list[str | None]:
        """Name the patient, if any, whose training slide is the same scan as each of these."""
        if self._signatures is None:
            return [None] * len(signatures)
        return [self._trained[at][0] if at >= 0 else None for at in match_twins(signatures, self._signatures)]

    def standings(
        self,
        slides: Mapping[str, Sequence[SlideRecord]],
        cached: Mapping[str, SlideRecord],
        signatures: SlideSignatures,
        *,
        shared_ids: str,
        by_table: bool,
    ) -> dict[str, Standing]:
        """Relate each patient, given with all of their slides, to the run.

        `cached` has all the slides of their set, and `by_table` says that a table named the patients.
        """
        twins = self._twins_in_set([record for own in slides.values() for record in own], cached, signatures)
        aliases: dict[str, set[str]] = {}  # who they were in the run, by the contents of their slides
        namesakes: dict[str, dict[str, str]] = {}  # who they may have been, by the id that says so
        for patient, records in slides.items():
            found = [*map(self.patient_of, records), *(twins.get(record.slide_id) for record in records)]
            aliases[patient] = {alias for alias in found if alias}
            nameless = [] if by_table else [record.slide_id for record in records if _is_nameless(record)]
            named = {patient: patient} | {
                name: self._by_slide_id[name] for name in nameless if name in self._by_slide_id
            }
            namesakes[patient] = {
                name: alias for name, alias in named.items() if alias in self._seen_by and alias not in aliases[patient]
            }
        strangers = self._strangers([name for named in namesakes.values() for name in named], cached, shared_ids)
        needs_table = not by_table and shared_ids != "different" and self._was_assigned_by_table(cached)
        standings = {}
        for patient, records in slides.items():
            known = aliases[patient] | {alias for name, alias in namesakes[patient].items() if name not in strangers}
            splits = self.unseen_splits(known)
            origin: Origin = "external" if len(splits) == len(self._splits) else "cross-validated"
            if needs_table and not known and all(map(_is_nameless, records)):
                origin = "unknown"
            standings[patient] = Standing(splits, origin)
        if unknown := [patient for patient, standing in standings.items() if standing.origin == "unknown"]:
            log.warning(
                spelled("The run's patients were named by a table, so %s (%s) may belong to one of them; give --table"),
                counted(len(unknown), "slide"), examples(unknown, 3),
            )  # fmt: skip
        return standings

    def _twins_in_set(
        self, records: Sequence[SlideRecord], cached: Mapping[str, SlideRecord], signatures: SlideSignatures
    ) -> dict[str, str]:
        """Map the slides that are a training slide's scan in another file to its patient."""
        new = [record.slide_id for record in records if not self.trained_on(record) and not record.damage]
        if not new:
            return {}
        if self._signatures is not None:
            patients = self.twins(signatures.of(new))
        else:  # a run of version 1 keeps no signatures, so only its slides in this set can be compared
            at_hand = [record for record in cached.values() if self.trained_on(record) and not record.damage]
            if not at_hand:
                return {}
            matches = match_twins(signatures.of(new), signatures.of([record.slide_id for record in at_hand]))
            patients = [self.patient_of(at_hand[at]) if at >= 0 else None for at in matches]
        twins = {slide_id: patient for slide_id, patient in zip(new, patients, strict=True) if patient}
        if twins:
            named = (f'"{slide_id}" of patient {patient}' for slide_id, patient in twins.items())
            log.warning("By their features, these slides are scans that the run was trained on: %s", examples(named, 3))
        return twins

    def _was_assigned_by_table(self, cached: Mapping[str, SlideRecord]) -> bool:
        """Say whether the set holds a training slide that does not know its own patient."""
        return any(
            slide_id in cached and cached[slide_id].fingerprint == fingerprint and owner(cached[slide_id]) != patient
            for patient, slide_id, fingerprint in self._trained
        )

    def _strangers(self, namesakes: Sequence[str], cached: Mapping[str, SlideRecord], shared_ids: str) -> set[str]:
        """Decide which of those with an id from the run, but none of that patient's slides, are someone else."""
        if shared_ids != "auto":
            return set(namesakes) if shared_ids == "different" else set()
        elsewhere = not any(map(self.trained_on, cached.values()))
        strangers = [name for name in namesakes if elsewhere and name.isdigit()]
        doubtful = [name for name in namesakes if not (elsewhere and name.isdigit()) and not tcga_patient(name)]
        for names, taken, other in ((strangers, "other people", "same"), (doubtful, "the same people", "different")):
            if names:
                log.warning(
                    "%s with new slides but the id of a training patient (%s) are taken to be %s; if that is wrong, %s",
                    counted(len(names), "patient"), examples(names, 3), taken, spelled(f"give --shared-ids {other}"),
                )  # fmt: skip
        return set(strangers)


class UnknownParticipants(Participants):
    """Those of a packaged model, which keeps no trace of them. Only the user can say that a patient is new."""

    def __init__(self, splits: int) -> None:
        self._splits = set(range(1, splits + 1))
        self._seen_by = {}
        self._tested_by = {}
        self._trained = []
        self._by_fingerprint = {}
        self._by_slide_id = {}
        self._trained_fingerprints = set()
        self._signatures = None

    def standings(
        self,
        slides: Mapping[str, Sequence[SlideRecord]],
        cached: Mapping[str, SlideRecord],
        signatures: SlideSignatures,
        *,
        shared_ids: str,
        by_table: bool,
    ) -> dict[str, Standing]:
        origin: Origin = "external" if shared_ids == "different" else "unknown"
        return dict.fromkeys(slides, Standing(sorted(self._splits), origin))


def _is_nameless(record: SlideRecord) -> bool:
    """Say whether only a table could name the slide's patient."""
    return not record.patient_id and not tcga_patient(record.slide_id)
