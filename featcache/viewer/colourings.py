"""The ways of colouring the map of slides."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from featcache.mil.explain.scales import ColourLayer
from featcache_stats.clinical.patients import PatientTable
from featcache_stats.common.errors import DataError, examples
from featcache_stats.common.spelling import spelled

log = logging.getLogger(__name__)

MOST_COLUMNS = 24  # where the user names none
CATEGORIES = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#f0e442", "#332288", "#882255", "#99cc44",
    "#000000", "#8c6d31",
)  # fmt: skip
OTHER = "#a0a7b0"
UNKNOWN = "none"  # an empty circle


@dataclass(frozen=True)
class Colouring:
    name: str
    colours: list[str]  # of each slide, for CSS
    key: list[tuple[str, str]] = field(default_factory=list)  # labels and their colours
    layer: ColourLayer | None = None  # whose colour bar is the key


def table_columns(table: PatientTable | None, named: Sequence[str]) -> dict[str, pd.Series]:
    """Read the named columns, or else those that have one value a patient and put patients into groups."""
    if table is None:
        return {}
    if named:
        return {name: table.variable(name) for name in named}
    columns = {}
    faulty = []
    headers = [header for source in table.sources for header in source.table.cells if header != source.id_column]
    for header in dict.fromkeys(map(str, headers)):
        try:
            values = table.variable(header)
        except DataError:
            faulty.append(header)
            continue
        names_patients = values.dtype == object and values.nunique() > max(len(CATEGORIES), values.count() / 2)
        if values.nunique() > 1 and not names_patients:
            columns[header] = values
    if unused := [f'"{header}"' for header in [*faulty, *list(columns)[MOST_COLUMNS:]] if header]:
        log.info(
            spelled("The map is not coloured by %s; --colour-by takes a column, or says why not"), examples(unused)
        )
    return dict(list(columns.items())[:MOST_COLUMNS])


def by_values(name: str, values: pd.Series) -> Colouring:
    """Colour numbers along a gradient, and categories or a few codes each by itself."""
    known = values.dropna()
    if pd.api.types.is_numeric_dtype(known) and known.nunique() > 5:
        low, high = known.min(), known.max()
        colours = known.map(lambda value: _gradient((value - low) / (high - low)))
        key = [(f"{low + share * (high - low):.4g}", _gradient(share)) for share in np.linspace(0, 1, 5).tolist()]
    else:
        labels = known.map(lambda value: value if isinstance(value, str) else f"{value:g}")
        counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        palette = dict(zip(counts.index, CATEGORIES, strict=False))
        colours = labels.map(lambda label: palette.get(label, OTHER))
        key = [(f"{label} ({counts[label]:,})", colour) for label, colour in palette.items()]
        if others := len(counts) - len(palette):
            key.append((f"{others:,} more ({counts.iloc[len(palette) :].sum():,})", OTHER))
    if unknown := len(values) - len(known):
        key.append((f"no value ({unknown:,})", UNKNOWN))
    return Colouring(name, colours.reindex(values.index, fill_value=UNKNOWN).tolist(), key)


def by_layer(layer: ColourLayer) -> Colouring:
    return Colouring(layer.name, css_colours(layer, layer.values), layer=layer)


def css_colours(layer: ColourLayer, values: Iterable[float]) -> list[str]:
    return [UNKNOWN if np.isnan(value) else f"#{layer.colours(value).tobytes().hex()}" for value in values]


def _gradient(share: float) -> str:
    return to_hex(colormaps["viridis"](share))
