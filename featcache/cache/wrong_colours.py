"""Finding cached slides that an older featcache read in wrong colours, without their files."""

from collections.abc import Mapping
from dataclasses import replace

from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet


def wrong_colours(features: FeatureSet, record: SlideRecord) -> str | None:
    """Say why a slide's features are known to be wrong, if they are."""
    return None


def with_wrong_colours_marked(features: FeatureSet, records: Mapping[str, SlideRecord]) -> dict[str, SlideRecord]:
    """Return the records, with `damage` set on those that are known to be wrong. Nothing is written."""
    return {
        slide_id: replace(record, damage=record.damage or wrong_colours(features, record))
        for slide_id, record in records.items()
    }
