"""The step of a study that extracts. It alone looks at slides, and does without them once they are gone."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from featcache.cache.slide import SlideRecord
from featcache.cache.store import Cache
from featcache.commands.extract import ExtractOptions, extract, find_work, make_plans
from featcache.extraction.triage import Triage
from featcache.slides.errors import NoSlidesError
from featcache.slides.sources import find_slides, is_manifest
from featcache.study.steps import Step, call
from featcache_stats.common.errors import DataError, counted, examples

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Extract(Step):
    options: ExtractOptions
    scheduler: Any
    _work: list[Triage] = field(default_factory=list)  # as it was last found
    _unusable: dict[str, set[str]] = field(default_factory=dict)  # by the set, once it has been asked for

    kind = "extract"

    def _is_cached(self) -> bool:
        cache = Cache(self.options.cache)
        return all(name in cache.set_names() and cache.open_set(name).records() for name in self.options.name)

    def _at_hand(self) -> ExtractOptions | None:
        """Leave out the folders and files of slides that are gone, provided that the cache has features."""
        present = []
        for location in self.options.slides:
            try:
                find_slides([location])
                present.append(location)
            except NoSlidesError:
                if not self._is_cached():
                    raise
        return replace(self.options, slides=present) if present or self.options.from_pixels else None

    def _check_recipes(self) -> None:
        try:
            make_plans(self.options)
        except DataError as error:
            remedy = "rename its section, or delete the set with featcache remove"
            raise DataError(str(error).replace("choose another --name", remedy)) from None

    def check(self) -> None:
        """Raise if the slides cannot be listed, or a set in the cache has another recipe."""
        self._check_recipes()
        present = options.slides if (options := self._at_hand()) else ()
        if gone := [location for location in self.options.slides if location not in present]:
            log.info("There are no slides at %s, so %s uses what the cache holds", examples(gone), self.name)

    def _find_work(self) -> None:
        self._check_recipes()  # even where no slide is at hand
        options = self._at_hand()
        self._work[:] = find_work(options) if options else []

    def reasons(self) -> list[str]:
        self._find_work()
        work = self._work
        listed = [hit for pending in work for hit in pending.hits if hit.source.listed]
        outdated = {slide_id for pending in work for slide_id in pending.outdated}
        found = {
            "new, changed or unfinished": {job.source.slide_id for pending in work for job in pending.jobs} - outdated,
            "cut by an older version of featcache": outdated,
            "unreadable or refused": {slide_id for pending in work for slide_id in pending.failures},
            "given to another patient": {
                record.slide_id for _, record, source in listed if source.patient_id != record.patient_id
            },
        }
        return [f"{counted(len(ids), 'slide')} {why} ({examples(sorted(ids), 3)})" for why, ids in found.items() if ids]

    def run(self) -> str | None:
        options = self._at_hand() or self.options
        result = call(extract, options if options.from_pixels else replace(options, scheduler=self.scheduler))
        self._find_work()
        if result.ok:
            return None
        return f"{counted(len(result.failures), 'slide')} failed ({examples(result.failures, 3)}); the rest went on"

    def unusable(self, set_name: str) -> set[str]:
        if set_name not in self.options.name:
            return set()
        if set_name not in self._unusable:
            self._unusable[set_name] = self._find_unusable(set_name)
        return self._unusable[set_name]

    def _find_unusable(self, set_name: str) -> set[str]:
        """The cache keeps these slides, since it may serve other studies and a row may come back."""
        features = Cache(self.options.cache).open_set(set_name)
        records = features.records()
        work = [pending for pending in self._work if set_name in (target.name for target in pending.plan.targets)]
        failed = set(features.failures())
        named = set()
        for pending in work:
            finished = {hit.record.slide_id for hit in pending.hits if hit.features.name == set_name}
            failed -= finished - pending.absent
            failed |= pending.failures.keys() - pending.absent
            named |= finished | pending.failures.keys() | {job.source.slide_id for job in pending.jobs}
        if self.options.from_pixels:
            source = self.options.from_pixels
            unlisted = records.keys() - named | {slide_id for step in self.needs for slide_id in step.unusable(source)}
        else:
            unlisted = self._deleted_rows({name: record for name, record in records.items() if name not in named})
        return (failed | unlisted) & records.keys()

    def _deleted_rows(self, unnamed: dict[str, SlideRecord]) -> set[str]:
        """Find the cached slides that no manifest lists any more. A folder's slides may be deleted once cached."""
        manifests = [location for location in self.options.slides if is_manifest(Path(location))]
        present = options.slides if unnamed and manifests and (options := self._at_hand()) else ()
        if not manifests or not set(manifests) <= set(present):
            return set()
        if len(manifests) == len(self.options.slides):
            return set(unnamed)
        return {name for name, record in unnamed.items() if record.patient_id}  # which only a manifest can have given

    def note_unusable(self) -> None:
        if unusable := sorted({slide_id for name in self.options.name for slide_id in self.unusable(name)}):
            log.info(
                "%s: the study leaves out %s that failed or that no manifest lists any more (%s)",
                self.name,
                counted(len(unusable), "cached slide"),
                examples(unusable),
            )
