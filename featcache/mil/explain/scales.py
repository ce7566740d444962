"""The colours of patches. A run's scale comes from its own patients, so it is the same whichever slides are drawn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from featcache_stats.common.arrays import Floats

REACH = 8  # spreads from the centre to either end of a scale
WIDEST_LOG_ODDS = 2.5  # as a spread; an overconfident run would otherwise draw a probability of 0.99 as neutral
_NEAREST_CERTAINTY = 2.0**-53  # no double lies nearer to 1

# Neither has the pink of eosin or the purple of haematoxylin, and blue against orange survives colour blindness.
BLUE_TO_ORANGE = ((0, 62, 120), (0, 174, 219), (240, 243, 238), (255, 200, 20), (204, 68, 0))
WHITE_TO_GREEN = ((245, 245, 245), (150, 225, 90), (0, 160, 60), (0, 60, 25))


def log_odds(probabilities: ArrayLike) -> Floats:
    """Return log(p / (1 - p)), which ends at ±36.7 where a probability has been rounded to 0 or 1."""
    bounded = np.clip(np.asarray(probabilities, float), _NEAREST_CERTAINTY, 1 - _NEAREST_CERTAINTY)
    return np.log(bounded) - np.log1p(-bounded)


def shown_scores(classes: Sequence[str]) -> dict[str, str | None]:
    """Map each column of scores that gets a map to its class, if it has one."""
    if len(classes) > 2:
        return {f"score_{name}": name for name in classes}
    return {"score": classes[1] if classes else None}


def with_log_odds(scores: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Add `log_odds` for two classes, and `log_odds_CLASS` for more."""
    columns = shown_scores(classes) if classes else {}
    return scores.assign(**{column.replace("score", "log_odds", 1): log_odds(scores[column]) for column in columns})


@dataclass(frozen=True)
class ScoreScale:
    """An inverse hyperbolic sine: linear as far as patients differ, and logarithmic beyond, where only patches lie."""

    centre: float
    spread: float

    def compress(self, values: ArrayLike) -> Floats:
        """Take the scale's ends to -1 and 1."""
        return np.arcsinh((np.asarray(values, float) - self.centre) / self.spread) / math.asinh(REACH)

    def expand(self, compressed: ArrayLike) -> Floats:
        return self.centre + self.spread * np.sinh(np.asarray(compressed) * math.asinh(REACH))


def run_scales(scores: pd.DataFrame, classes: Sequence[str]) -> tuple[ScoreScale, ...]:
    """Make a scale for each of `shown_scores`, from a cohort's mean and standard deviation.

    A class's scale is in log odds, and its centre is that of the mean probability.
    """
    transform = log_odds if classes else np.asarray
    scales = []
    for column in shown_scores(classes):
        values = scores[column].dropna().to_numpy(float)
        spread = float(transform(values).std()) if np.ptp(values) else 1.0
        if classes:
            spread = min(spread, WIDEST_LOG_ODDS)
        scales.append(ScoreScale(float(transform(values.mean())), spread or 1.0))
    return tuple(scales)


@dataclass(frozen=True, eq=False)
class ColourLayer:
    """A value for each patch, and how it becomes a colour."""

    name: str
    values: Floats
    scale: ScoreScale
    diverges: bool = True  # or else the scale starts at its centre
    patient: float | None = None  # the value of the patient's whole bag

    @property
    def palette(self) -> Floats:
        """(k, 3) colours of 0 to 255, evenly spaced along the bar."""
        return np.array(BLUE_TO_ORANGE if self.diverges else WHITE_TO_GREEN, float)

    @property
    def limits(self) -> tuple[float, float]:
        low, high = self.scale.expand([-1 if self.diverges else 0, 1])
        return float(low), float(high)

    def positions(self, values: ArrayLike) -> Floats:
        """Place values on the colour bar, from 0 to 1."""
        compressed = self.scale.compress(values)
        return np.clip((compressed + 1) / 2 if self.diverges else compressed, 0, 1)

    def colours(self, values: ArrayLike | None = None) -> NDArray[np.uint8]:
        """Return (n, 3) RGB for these values, or for the patches."""
        positions = self.positions(self.values if values is None else values)
        stops = np.linspace(0, 1, len(self.palette))
        channels = [np.interp(positions, stops, channel) for channel in self.palette.T]
        return np.stack(channels, axis=-1).round().astype(np.uint8)

    def ticks(self) -> dict[str, float]:
        """Label round values along the bar."""
        digits = -math.floor(math.log10(self.scale.spread / 2))
        steps = np.array((-7, -3, -1, 0, 1, 3, 7) if self.diverges else (0, 0.5, 1, 2, 4, 8))
        values = (self.scale.centre + self.scale.spread * steps).round(digits).tolist()
        return {f"{value:z.10g}".replace("-", "−"): value for value in values}


def score_layers(
    scores: pd.DataFrame,
    *,
    quantity: str,
    classes: Sequence[str],
    scales: Sequence[ScoreScale],
    patient: Mapping[str, Any] | None = None,
) -> list[ColourLayer]:
    """Make a layer for each of `shown_scores`."""
    transform = log_odds if classes else np.asarray
    return [
        ColourLayer(
            quantity if name is None else f"Log odds of {quantity} = {name}",
            transform(scores[column].to_numpy(float)),
            scale,
            patient=None if patient is None else float(transform(patient[column])),
        )
        for (column, name), scale in zip(shown_scores(classes).items(), scales, strict=True)
    ]


def attention_layer(attention: Floats) -> ColourLayer:
    return ColourLayer("Attention (1 is an equal share)", attention * len(attention), ScoreScale(0, 2), diverges=False)


def describe_score(scores: Mapping[str, Any], *, quantity: str, classes: Sequence[str]) -> str:
    """Put a patient's row of a table of scores into words."""
    if not classes:
        return f"{quantity} {scores['score']:z.4g}"
    column, name = max(shown_scores(classes).items(), key=lambda shown: scores[shown[0]])
    return f"probability {scores[column]:.3f} of {quantity} = {name} (log odds {log_odds(scores[column]):+z.2f})"
