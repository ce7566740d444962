"""The step of a study that extracts. It alone looks at slides, and does without them once they are gone."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from featcache.cache.store import Cache
from featcache.commands.extract import ExtractOptions, extract, find_work, make_plans
from featcache.slides.errors import NoSlidesError
from featcache.slides.sources import find_slides
from featcache.study.steps import Step, call
from featcache_stats.common.errors import counted, examples

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Extract(Step):
    options: ExtractOptions
    scheduler: Any

    kind = "extract"

    def _is_cached(self) -> bool:
        cache = Cache(self.options.cache)
        return all(name in cache.set_names() and cache.open_set(name).records() for name in self.options.name)

    def _at_hand(self) -> ExtractOptions | None:
        """Leave out the folders and files of slides that are gone, provided that the cache has features."""
        present = []
        for each in self.options.slides:
            try:
                find_slides([each])
                present.append(each)
            except NoSlidesError:
                if not self._is_cached():
                    raise
        return replace(self.options, slides=present) if present or self.options.from_pixels else None

    def check(self) -> None:
        """Raise if the slides cannot be listed, or a set in the cache has another recipe."""
        make_plans(self.options)
        present = options.slides if (options := self._at_hand()) else ()
        if gone := [each for each in self.options.slides if each not in present]:
            log.info("There are no slides at %s, so %s uses what the cache holds", examples(gone), self.name)

    def reasons(self) -> list[str]:
        make_plans(self.options)
        options = self._at_hand()
        if options is None:
            return []
        pending = find_work(options)
        hits = [(record, source) for each in pending for _, record, source in each.hits if source.listed]
        found = {
            "new, changed or unfinished": {job.source.slide_id for each in pending for job in each.jobs},
            "unreadable": {slide_id for each in pending for slide_id in each.failures},
            "given to another patient": {one.slide_id for record, one in hits if one.patient_id != record.patient_id},
        }
        return [f"{counted(len(ids), 'slide')} {why} ({examples(sorted(ids), 3)})" for why, ids in found.items() if ids]

    def run(self) -> str | None:
        options = self._at_hand() or self.options
        result = call(extract, options if options.from_pixels else replace(options, scheduler=self.scheduler))
        if result.ok:
            return None
        return f"{counted(len(result.failures), 'slide')} failed ({examples(result.failures, 3)}); the rest went on"
