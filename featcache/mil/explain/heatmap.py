"""A heatmap as data: values of patches and where they lie. Nothing here applies a model or writes a file."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from featcache.cache.slide import SlideRecord
from featcache.cache.store import FeatureSet
from featcache.mil.explain.scales import (
    ColourLayer,
    ScoreScale,
    attention_layer,
    describe_score,
    run_scales,
    score_layers,
    with_log_odds,
)
from featcache_stats.common.arrays import Floats, Ints
from featcache_stats.common.deferred import deferred

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from featcache.mil.explain import drawing
else:
    drawing = deferred("featcache.mil.explain.drawing")

_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)], float)


@dataclass(frozen=True, eq=False)
class CachedSlide:
    """Where a heatmap finds its slide's thumbnail and pixels."""

    feature_set: FeatureSet
    record: SlideRecord
    rows: Ints  # of the slide's patches, those in the heatmap


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PatchHeatmap:
    """Each patch's score and attention, and its position.

    It comes from a model's `heatmap`, or is the `data` of a slide in the result of `featcache.heatmap`.
    """

    title: str
    quantity: str  # the label or the number that is predicted, or "Risk"
    classes: tuple[str, ...]
    values: pd.DataFrame  # a row a patch: the columns of its score, and its attention if the head has any
    corners: NDArray[Any]  # (n, 2): x and y of the top left, at level 0
    side: float
    shows_attention: bool
    slide: CachedSlide | None = None
    scales: tuple[ScoreScale, ...] = ()  # the run's; without them, these patches set their own
    patient: Any = None  # the patient's row of a table of scores

    def __repr__(self) -> str:
        return f"<heatmap of {len(self.values):,} patches: {self.title!r}>"

    def _repr_png_(self) -> bytes:
        return drawing.png(self.plot())

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each patch: `x`, `y`, `score`, `attention`, and for classes `log_odds`."""
        return pd.DataFrame(self.corners, columns=["x", "y"]).join(with_log_odds(self.values, self.classes))

    @property
    def caption(self) -> str:
        """The title, and under it the patient's score."""
        if self.patient is None:
            return self.title
        return f"{self.title}\nPatient: {describe_score(self.patient, quantity=self.quantity, classes=self.classes)}"

    def layers(self) -> list[ColourLayer]:
        """Return the scores and then any attention, with their colours."""
        attention = [attention_layer(self.values["attention"].to_numpy())] if self.shows_attention else []
        return self._score_layers() + attention

    def plot(self) -> "Figure":
        """Return a matplotlib figure of the scores and the attention, over the thumbnail if there is one."""
        if self.slide is None:
            return drawing.draw_map(self.caption, self._outlines(), self.layers())
        record = self.slide.record
        return drawing.draw_map(
            self.caption,
            self._outlines(),
            self.layers(),
            self.slide.feature_set.thumbnail(record.slide_id) if "thumbnail" in record.shapes else None,
            (record.width or 0, record.height or 0),
            microns=1.0 if record.in_microns else record.mpp,
        )

    def plot_gallery(self, count: int = 8) -> "Figure | None":
        """Return a figure of the `count` highest and lowest patches, or None if too few have cached pixels."""
        if self.slide is None or not self.slide.record.kept_pixels:
            return None
        pixels = self.slide.feature_set.pixels(self.slide.record.slide_id)
        return drawing.draw_gallery(self.caption, pixels, self.slide.rows, self._score_layers(), count)

    def to_geojson(self) -> str:
        """Return the patches as QuPath's tiles. Its origin is the corner of the scanned area, not that of level 0."""
        origin = (0, 0) if self.slide is None else (self.slide.record.bounds_x, self.slide.record.bounds_y)
        outlines = (self._outlines() - origin).round(2).tolist()
        colours = self._score_layers()[0].colours().tolist()
        measurements = with_log_odds(self.values, self.classes).select_dtypes("number").to_dict("records")
        tiles = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [outline]},
                "properties": {"objectType": "tile", "color": colour, "measurements": values},
            }
            for outline, colour, values in zip(outlines, colours, measurements, strict=True)
        ]
        return json.dumps({"type": "FeatureCollection", "features": tiles})

    def _outlines(self) -> Floats:
        """(n, 5, 2): closed rings."""
        return self.corners[:, None] + self.side * _SQUARE

    def _score_layers(self) -> list[ColourLayer]:
        scales = self.scales or run_scales(self.values, self.classes)
        return score_layers(
            self.values, quantity=self.quantity, classes=self.classes, scales=scales, patient=self.patient
        )
