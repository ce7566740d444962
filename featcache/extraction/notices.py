"""What an extraction says before it starts, once however many slides and sets it concerns."""

import logging
from collections.abc import Sequence

from featcache.cache.slide import CUTTING_CHANGES
from featcache.extraction.summary import find_duplicates
from featcache.extraction.triage import Triage
from featcache_stats.common.errors import counted, examples

_MOST_DUPLICATES = 10

log = logging.getLogger(__name__)


def give_notices(work: Sequence[Triage]) -> None:
    for ids in find_duplicates(work[0])[:_MOST_DUPLICATES]:
        log.warning("Duplicate slides: %s are the same file; keep one, or give them to one patient", examples(ids))
    if kept := sorted({slide_id for pending in work for slide_id in pending.absent - pending.failures.keys()}):
        log.info("Cached, though the files are gone: %s (%s)", counted(len(kept), "slide"), examples(kept))
    if outdated := {slide_id: version for pending in work for slide_id, version in pending.outdated.items()}:
        log.warning(
            "Extracting again %s that an older version of featcache cut (%s), since %s",
            counted(len(outdated), "slide"),
            examples(outdated, 3),
            "; ".join(change for version, change in CUTTING_CHANGES.items() if version > min(outdated.values())),
        )
