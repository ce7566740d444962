"""The cohort's page and the tables beside it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featcache.mil.explain.morphologies import PRESENT
from featcache.mil.explain.slide_map import FOLDS
from featcache.viewer import colourings, examples
from featcache.viewer.exploration import CohortFindings
from featcache.viewer.slide_files import SlideFiles
from featcache_stats.clinical.tables import write_table
from featcache_stats.common.errors import counted
from featcache_stats.common.outputs import OutputKind
from featcache_stats.common.pages import write_page

EXPLORATION = OutputKind("a cohort's exploration")
PAGE = "index.html"
TABLES = ("slides.csv", "morphologies.csv", "shares.csv")
MAP_SIZE = np.array([700, 520])
MAP_MARGIN = 14


def check_folder(folder: Path) -> None:
    EXPLORATION.check(*(folder / name for name in (PAGE, *TABLES)))


def tables_of(findings: CohortFindings) -> list[pd.DataFrame]:
    """Return the `TABLES`."""
    shares = findings.shares.add_prefix("morphology_").rename_axis(index="patient_id", columns=None)
    return [findings.slides, findings.morphologies.reset_index(), shares.reset_index()]


def write_folder(
    folder: Path, findings: CohortFindings, columns: Mapping[str, pd.Series], files: SlideFiles, left_out: list[str]
) -> None:
    context = {
        "title": f'{counted(len(findings.shares), "patient")} in the features "{findings.feature_set.name}"',
        "findings": findings,
        "left_out": left_out,
        "counted": counted,
        "folds": FOLDS,
        "present": PRESENT,
        **_map(findings, columns),
        **_morphologies(findings),
        **_galleries(findings, files),
    }
    for name, table in zip(TABLES, tables_of(findings), strict=True):
        with EXPLORATION.writing(folder / name) as partial:
            write_table(partial, table)
    with EXPLORATION.writing(folder / PAGE) as partial:
        write_page(partial, Path(__file__).with_name("templates") / "cohort.html", **context)


def _map(findings: CohortFindings, columns: Mapping[str, pd.Series]) -> dict[str, Any]:
    slides = findings.slides
    described = [
        ("Site", slides["site"]),
        ("Scanner scale (µm/px)", slides["mpp"].map("{:.3g}".format, na_action="ignore")),
        ("Patches", slides["patches"]),
        *((name, slides["patient_id"].map(values)) for name, values in columns.items()),
    ]
    ways = [colourings.by_values(name, values) for name, values in described if values.notna().any()]
    ways += map(colourings.by_layer, findings.slide_layers)
    positions = slides[["map_x", "map_y"]].to_numpy()
    middle = (positions.min(0) + positions.max(0)) / 2
    span = (np.ptp(positions, axis=0) / (MAP_SIZE - 2 * MAP_MARGIN)).max()
    places = (MAP_SIZE / 2 + (positions - middle) / (span or 1)).round(1)
    colours = zip(*(way.colours for way in ways), strict=True)
    return {
        "colourings": ways,
        "map_size": MAP_SIZE.tolist(),
        "radius": round(float(np.clip(110 / len(slides) ** 0.5, 2.5, 8)), 1),
        "points": list(zip(slides.to_dict("records"), places.tolist(), colours, strict=True)),
    }


def _morphologies(findings: CohortFindings) -> dict[str, Any]:
    table = findings.morphologies
    layers = findings.patch_layers
    # The means on the scale that is shown are the table's last columns.
    means = table.iloc[:, len(table.columns) - len(layers) :].to_numpy(float).T
    swatches = [
        dict(zip(table.index, zip(values, colourings.css_colours(layer, values), strict=True), strict=True))
        for layer, values in zip(layers, means, strict=True)
    ]
    scores = pd.DataFrame({number: layer.values for number, layer in enumerate(findings.slide_layers)})
    scores = scores.reindex(findings.slides.index).groupby(findings.slides["patient_id"]).first()
    if layers:
        scores = scores.sort_values(0, ascending=False, kind="stable")
    shares = findings.shares.loc[scores.index]
    return {
        "morphologies": table.to_dict("index"),
        "swatches": swatches,
        "profiles": {number: shares[number].tolist() for number in shares},
        "patients": list(zip(shares.index, scores.to_numpy().tolist(), shares.to_numpy().tolist(), strict=True)),
    }


def _galleries(findings: CohortFindings, files: SlideFiles) -> dict[str, Any]:
    patches = examples.showable(findings, files)
    typical = {number: examples.first_few(own, own["distance"]) for number, own in patches.groupby("morphology")}
    extremes = [
        (layer, end, examples.first_few(patches, pd.Series(sign * layer.values)))
        for layer in findings.patch_layers
        for end, sign in (("highest", -1), ("lowest", 1))
    ]
    wanted = [patch for chosen in [*typical.values(), *(chosen for _, _, chosen in extremes)] for patch in chosen]
    pictures = examples.pictures(findings, files, wanted)
    return {
        "typical": typical,
        "extremes": extremes,
        "showable": len(patches),
        "pictures": pictures,
        "slide_of": {patch: findings.sample.slides[patches["slide"][patch]].id for patch in pictures},
    }
