"""What `featcache info` reports."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from featcache.cache.api import CacheInfo, InfoOptions, SetInfo, SlideInfo
from featcache.cache.slide import SlideRecord
from featcache.cache.store import Cache, FeatureSet


def _describe(features: FeatureSet, records: Mapping[str, SlideRecord], wanted: list[str] | None) -> SetInfo:
    whole = {slide_id: record for slide_id, record in records.items() if not record.damage}
    damaged = {slide_id: f"damaged ({record.damage})" for slide_id, record in records.items() if record.damage}
    return SetInfo(
        name=features.name,
        recipe=features.recipe.to_json(),
        dimension=max((record.dimension for record in whole.values()), default=0),
        patches=sum(record.patches for record in whole.values()),
        size=sum(record.size for record in records.values()),
        slides=tuple(
            SlideInfo(each.slide_id, each.patient_id, each.patches, each.mpp, each.size) for each in whole.values()
        ),
        failures=damaged | features.failures(),
        missing=None if wanted is None else tuple(slide_id for slide_id in wanted if slide_id not in whole),
    )


def _write_page(path: Path, sets: Sequence[tuple[FeatureSet, Mapping[str, SlideRecord], SetInfo]]) -> None:
    from featcache.cache.sheet import cached_card, write_sheet

    cards, failures = [], dict[str, str]()
    for features, records, found in sets:
        prefix = f"{features.name}/" if len(sets) > 1 else ""
        cards += [cached_card(features, records[each.slide_id], prefix + each.slide_id) for each in found.slides]
        failures |= {prefix + slide_id: cause for slide_id, cause in found.failures.items()}
    write_sheet(path, "Slides of " + ", ".join(found.name for *_, found in sets), cards, failures)


def survey(options: InfoOptions) -> CacheInfo:
    wanted = None
    if options.manifest:
        from featcache.slides.sources import find_slides

        wanted = [source.slide_id for source in find_slides([str(each) for each in options.manifest])]
    sets = []
    for features in Cache(options.cache).sets(options.features):
        records = features.records()
        sets.append((features, records, _describe(features, records, wanted)))
    page = None if options.page is None else Path(options.page)
    if page:
        _write_page(page, sets)
    return CacheInfo(tuple(found for *_, found in sets), list_slides=options.slides, page=page)
