"""Which slides and which patches make up a bag. These rules are part of a run's recipe."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from featcache_stats.common.errors import DataError, examples, suggestion

KINDS = ("diagnostic", "frozen", "normal")
_TCGA_SLIDE = re.compile(r"TCGA-\w\w-\w{4}-(?P<sample>\d\d)[A-Z]?(-\d\d-(?P<section>[A-Z]{2}))?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class PatchRules:
    """The fields mean what the options of the same names do."""

    min_focus: float | None = None
    min_coverage: float | None = None
    min_tissue: float | None = None
    min_selector: float | None = None
    max_pen: float | None = None
    drop_edge: float | None = None
    with_pixels: bool = False
    spatial_order: bool = False


def slide_kind(slide_id: str) -> str:
    """Tell TCGA's normal tissue and frozen sections by their names. Any other slide is taken as diagnostic."""
    name = _TCGA_SLIDE.match(slide_id)
    if name and int(name["sample"]) >= 10:
        return "normal"
    return "frozen" if name and (name["section"] or "DX").upper() != "DX" else "diagnostic"


def _matching(patterns: Iterable[str], slide_ids: Collection[str]) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        if pattern in (*KINDS, "all"):
            found.update(slide_id for slide_id in slide_ids if pattern in (slide_kind(slide_id), "all"))
        elif pattern in slide_ids:
            found.add(pattern)
        else:
            found.update(slide_id for slide_id in slide_ids if fnmatchcase(slide_id, pattern))
    return found


@dataclass(frozen=True, kw_only=True)
class SlideRules:
    """Each entry is a kind, a slide's id or a pattern."""

    include_slides: Sequence[str] = ()
    exclude_slides: Sequence[str] = ()

    def check(self, slide_ids: Collection[str]) -> None:
        """Refuse a pattern that matches no slide, which is most likely misspelt."""
        for flag, patterns in (("--include-slides", self.include_slides), ("--exclude-slides", self.exclude_slides)):
            for pattern in patterns:
                if pattern not in (*KINDS, "all") and not _matching([pattern], slide_ids):
                    hint = suggestion(pattern, [*KINDS, *slide_ids]) or f"; the slides are {examples(slide_ids, 3)}"
                    raise DataError(f'{flag}: no slide matches "{pattern}"{hint}')

    def unwanted(self, slide_ids: Collection[str]) -> dict[str, str]:
        """Give the reason for each slide that the rules, or their defaults, leave out."""
        by_kind = set(self.include_slides) <= {*KINDS, "all"}
        included = _matching([*self.include_slides, "diagnostic"] if by_kind else self.include_slides, slide_ids)
        reasons = {}
        for slide_id in slide_ids:
            if slide_id not in included:
                kind = slide_kind(slide_id)
                reasons[slide_id] = f"{kind} (--include-slides {kind} adds them)" if by_kind else "not included"
        return reasons | dict.fromkeys(_matching(self.exclude_slides, slide_ids), "excluded by name")

    def amended(self, stated: "SlideRules", slide_ids: Collection[str], *, must_match: bool = True) -> Self:
        """Combine a run's rules with those `stated` for a cohort with these slides.

        Exclusions and kinds add to the run's. A pattern, or `all`, replaces what the run included, since another
        cohort may name its slides in another way, and so does it lift an exclusion that is spelt the same.
        """
        stated.check(slide_ids)
        replaces = not set(stated.include_slides) <= set(KINDS)
        include = [*(() if replaces else self.include_slides), *stated.include_slides]
        if must_match and not replaces and not set(include) <= {*KINDS, "all"} and not _matching(include, slide_ids):
            patterns = examples(f'"{pattern}"' for pattern in self.include_slides)
            raise DataError(
                f"the run takes only slides that match {patterns}, and none of these does ({examples(slide_ids, 3)}); "
                "say which to take with --include-slides PATTERN, or all"
            )
        kept = [pattern for pattern in self.exclude_slides if pattern not in stated.include_slides]
        return type(self)(include_slides=tuple(include), exclude_slides=(*kept, *stated.exclude_slides))
