"""Finding the file of each cached slide, and reading squares of it at any scale."""

import logging
import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featcache.cache.slide import SlideRecord
from featcache.patches.cutting import resize
from featcache.patches.mosaic import Mosaic, choose_zoom
from featcache.slides.errors import ReaderError, UnsupportedError
from featcache.slides.fingerprint import fingerprint
from featcache.slides.reader import Pixels, Reader
from featcache.slides.readers import AUTOMATIC, open_slide
from featcache.slides.scale import choose_mpp, own_mpp
from featcache.slides.second_opinion import check_colours
from featcache.slides.sources import Source, find_slides
from featcache.slides.tiff import TiffReader
from featcache_stats.common.errors import SlideError, counted, examples

log = logging.getLogger(__name__)

NOT_GIVEN = "it is not among the slides given"
OTHER_FILE = "the file with its id is not the one that the features came from"


@dataclass(frozen=True)
class SlideFiles:
    found: dict[str, Source]
    missing: dict[str, str]  # the reason, by the slide's id


def match_slides(arguments: Sequence[str | Path], records: Iterable[SlideRecord]) -> SlideFiles:
    """Find each slide by its id, and hold the file to the fingerprint in the cache. No slide is opened."""
    sources = {source.slide_id.casefold(): source for source in find_slides(arguments)}
    files = SlideFiles({}, {})
    for record in records:
        source = sources.get(record.slide_id.casefold())
        if source is None:
            files.missing[record.slide_id] = NOT_GIVEN
        elif fault := _fault(source, record):
            files.missing[record.slide_id] = fault
        else:
            files.found[record.slide_id] = source
    if arguments:
        _report(files.missing)
    return files


def _fault(source: Source, record: SlideRecord) -> str | None:
    if source.fault:
        return source.fault
    try:
        actual = fingerprint(source.files)
    except OSError as error:
        return f"its file cannot be read ({error.strerror})"
    # An imported slide's fingerprint is that of its features.
    return None if record.reader == "import" or actual == record.fingerprint else OTHER_FILE


def _report(missing: Mapping[str, str]) -> None:
    for reason in dict.fromkeys(missing.values()):
        slide_ids = [slide_id for slide_id, own in missing.items() if own == reason]
        log.warning("No file for %s (%s): %s", counted(len(slide_ids), "slide"), examples(slide_ids, 3), reason)


def _open(path: Path) -> Reader:
    """Take the reader that extraction would."""
    failure: SlideError | None = None
    for name in AUTOMATIC:
        reader = None
        try:
            reader = open_slide(path, name)
            if isinstance(reader, TiffReader):
                check_colours(reader)
            return reader
        except ReaderError as error:
            if reader:
                reader.close()
            failure = failure or (None if isinstance(error, UnsupportedError) else error)
    raise failure or SlideError("no reader knows its format")


class SlideImage:
    """An open slide that threads may share. A file that is unreadable, or not the record's, raises SlideError."""

    def __init__(self, source: Source, record: SlideRecord) -> None:
        self._lock = threading.Lock()
        self._closed = False
        try:
            self._reader = _open(source.path)
        except OSError as error:
            raise SlideError(f"its file cannot be read ({error.strerror or error})") from None
        self.width = self._reader.levels[0].width
        self.height = self._reader.levels[0].height
        self.mpp = record.mpp or choose_mpp(listed=source.mpp, own=own_mpp(self._reader.spacing), fallback=None)
        fault = None
        if record.width and record.height and (record.width, record.height) != (self.width, self.height):
            fault = OTHER_FILE
        elif record.in_microns and not self.mpp:
            fault = "its patches are placed in microns, and its file has no scale"
        if fault:
            self.close()
            raise SlideError(fault)
        self.pixels_per_unit = 1 / self.mpp if record.in_microns and self.mpp else 1.0  # of the record's coords

    def square(self, left: float, top: float, side: float, size: int) -> Pixels | None:
        """Read a square of level 0 as `size` pixels a side, or None if a corrupt tile lies under it."""
        with self._lock:
            if self._closed:
                return None
            mosaic = Mosaic(self._reader, choose_zoom(self._reader.levels, side / size))
            x, y, span = (math.floor(length / mosaic.downsample + 0.5) for length in (left, top, side))
            try:
                crop = mosaic.read((x, y, x + span, y + span)) if min(x, y) >= 0 and span else None
            except (SlideError, OSError):
                return None
        if crop is None or span == size:
            return crop
        square = np.empty((size, size, 3), np.uint8)
        resize(crop, square)
        return square

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._reader.close()
