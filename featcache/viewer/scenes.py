"""What the viewer shows of each slide. It is made when the slide is first opened, and kept for the last few."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from featcache.mil.explain.heatmap import PatchHeatmap
from featcache.mil.runs.explained import ExplainedRun
from featcache.mil.runs.heatmaps import SlideToMap, map_slide
from featcache.viewer.slide_files import OTHER_FILE, SlideFiles, SlideImage
from featcache.viewer.tiles import TilePyramid
from featcache_stats.common.arrays import Floats
from featcache_stats.common.errors import SlideError

log = logging.getLogger(__name__)

KEPT_OPEN = 6


@dataclass(frozen=True, eq=False)
class Scene:
    heatmap: PatchHeatmap
    pyramid: TilePyramid
    corners: Floats  # (n, 2) in the pyramid's finest pixels, like `side`
    side: float
    mpp: float | None
    notice: str | None  # why this is not, or may not be, the slide that the features came from


class Scenes:
    """The slides by number, from the highest patient's score to the lowest."""

    def __init__(self, explained: ExplainedRun, subjects: Sequence[SlideToMap], files: SlideFiles) -> None:
        self.predicts = explained.run.predicts
        self.subjects = sorted(subjects, key=_rank)
        self.files = files
        self._explained = explained
        self._open: OrderedDict[int, Scene] = OrderedDict()
        self._lock = threading.Lock()

    def __getitem__(self, number: int) -> Scene:
        with self._lock:
            if number not in self._open:
                self._open[number] = self._scene(self.subjects[number])
                self._close_beyond(KEPT_OPEN)
            self._open.move_to_end(number)
            return self._open[number]

    def close(self) -> None:
        with self._lock:
            self._close_beyond(0)

    def _close_beyond(self, kept: int) -> None:
        while len(self._open) > kept:
            if image := self._open.popitem(last=False)[1].pyramid.image:
                image.close()

    def _scene(self, subject: SlideToMap) -> Scene:
        record = subject.slide.record
        heatmap = map_slide(self._explained, subject)
        thumbnail = self._explained.feature_set.thumbnail(record.slide_id) if "thumbnail" in record.shapes else None
        reason = self.files.missing.get(record.slide_id)
        if reason is None:
            try:
                image = self._image(subject, heatmap)
            except SlideError as error:
                reason = str(error)
                log.warning('Slide "%s" is not shown: %s', record.slide_id, reason)
            else:
                unchecked = "The features were imported, so this file is matched to them by its id alone."
                return Scene(
                    heatmap,
                    TilePyramid(image.width, image.height, image, thumbnail),
                    heatmap.corners * image.pixels_per_unit,
                    heatmap.side * image.pixels_per_unit,
                    image.mpp,
                    unchecked if record.reader == "import" else None,
                )
        right, bottom = np.ceil(heatmap.corners.max(0) + heatmap.side).astype(int).tolist()
        shown = "The cache has no thumbnail either." if thumbnail is None else "This is its cached thumbnail."
        return Scene(
            heatmap,
            TilePyramid(record.width or right, record.height or bottom, None, thumbnail),
            heatmap.corners.astype(float),
            heatmap.side,
            1.0 if record.in_microns else record.mpp,
            f"The slide is missing: {reason}. {shown}",
        )

    def _image(self, subject: SlideToMap, heatmap: PatchHeatmap) -> SlideImage:
        image = SlideImage(self.files.found[subject.slide.id], subject.slide.record)
        if (heatmap.corners.max(0) * image.pixels_per_unit >= (image.width, image.height)).any():
            image.close()
            raise SlideError(OTHER_FILE)
        return image


def _rank(subject: SlideToMap) -> tuple[str, float, str, str]:
    """Of more than two classes, the score is that of the likeliest, so patients are grouped by that first."""
    scores = subject.scores or {"score": -np.inf}
    return scores.get("likeliest", ""), -scores["score"], subject.patient, subject.slide.id
