"""How much tissue the bags hold, which a model can learn in place of what the tissue is."""

from collections.abc import Sequence

import pandas as pd

from featcache.mil.data.cohort import Patient, slides_of
from featcache_stats.common.errors import counted


def slide_table(patients: Sequence[Patient]) -> pd.DataFrame:
    """List each slide's patient, fingerprint, selected patches and share of pen.

    The share is of the slide's area where every slide has that, and otherwise the mean over its patches.
    """
    slides = slides_of(patients)
    pen = [slide.record.pen_share for slide in slides]
    if None in pen:
        pen = [slide.record.quality.get("pen") for slide in slides]
    return pd.DataFrame(
        {
            "patient_id": [patient.id for patient in patients for _ in patient.slides],
            "slide_id": [slide.id for slide in slides],
            "fingerprint": [slide.record.fingerprint for slide in slides],
            "patches": [len(slide.rows) for slide in slides],
            "pen": pd.Series(pen, dtype=float),
        }
    )


def sample_size(patients: Sequence[Patient]) -> int | None:
    """Return the --max-patches that the slides were extracted with, or None if all are whole."""
    return max((slide.record.max_patches or 0 for slide in slides_of(patients)), default=0) or None


def uneven_sampling(patients: Sequence[Patient]) -> str | None:
    """Warn of slides that hold a smaller sample of their patches than others do."""
    records = [slide.record for slide in slides_of(patients)]
    largest = max(record.patches for record in records)
    smaller = [record for record in records if record.max_patches and record.max_patches < largest]
    if not smaller:
        return None
    return (
        f"Only a sample of the patches is cached for {counted(len(smaller), 'slide')} of {len(records):,}, so a model "
        "may learn how a slide was extracted; extract all with the same --max-patches."
    )


def other_sampling(patients: Sequence[Patient], trained_on: int | None) -> str | None:
    """Warn of slides that were not sampled as a model's own were, to at most `trained_on` patches."""
    records = [slide.record for slide in slides_of(patients)]
    unlike = [
        record
        for record in records
        if record.max_patches != trained_on and (record.partial or record.patches > (trained_on or record.patches))
    ]
    if not unlike:
        return None
    own = f"at most {trained_on:,} patches of a slide" if trained_on else "whole slides"
    return (
        f"The run was trained on {own}, unlike {counted(len(unlike), 'slide')} here, and a score can depend on the "
        "size of a bag; extract them with --like the run."
    )
