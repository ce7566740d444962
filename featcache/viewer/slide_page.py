"""A slide's page: a Bokeh plot of its tiles and patches, beside the list of patients."""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from bokeh import models
from bokeh.embed import json_item
from bokeh.models.annotations.geometry import BoxAnnotation
from bokeh.models.annotations.legends import ScaleBar
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from numpy.typing import NDArray

from featcache.mil.explain.scales import ColourLayer
from featcache.viewer.scenes import Scene, Scenes
from featcache.viewer.tiles import TILE_SIZE
from featcache_stats.common.arrays import Floats

TEMPLATES = Path(__file__).with_name("templates")
SCREEN_TILE_SIZE = 320  # Bokeh enlarges a tile up to twice this, so a tile has more pixels than that
MOST_CELLS = 2048  # along the overlay, unless the patches themselves are more
JUMPS = 10

_PAGES = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
_PAGES.policies["json.dumps_kwargs"] = {}  # not sorted: Bokeh defines a model where it first names it


def patch_raster(corners: Floats, side: float) -> tuple[NDArray[np.int32], float]:
    """Give each cell of a grid, which starts at the first corner, its patch or -1. Also return a cell's side.

    Patches that lie on one grid are a cell each, and others are placed to an eighth of their side where that fits.
    """
    places = (corners - corners.min(0)) / side
    on_grid = np.allclose(places, places.round(), atol=0.02, rtol=0)
    fitting = MOST_CELLS / (places.max() + 1)
    steps = min(1 if on_grid else 8, max(int(fitting), 1))
    columns, rows = (places * steps).round().astype(int).T
    raster = np.full((rows.max() + steps, columns.max() + steps), -1, np.int32)
    for down, across in np.ndindex(steps, steps):
        np.maximum.at(raster, (rows + down, columns + across), np.arange(len(corners), dtype=np.int32))
    return raster, side / steps


def _plot(scene: Scene, tile_url: str) -> tuple[models.Plot, float]:
    """Plot in microns where the scale is known, with y negative downwards. Also return the side of a cell."""
    unit = scene.mpp or 1.0
    pyramid = scene.pyramid
    left, top = scene.corners.min(0) * unit
    right, bottom = (scene.corners.max(0) + scene.side) * unit
    margin = 0.05 * max(right - left, bottom - top)
    zoom = models.WheelZoomTool(zoom_on_axis=False)
    plot = models.Plot(
        name="plot",
        x_range=models.Range1d(left - margin, right + margin),
        y_range=models.Range1d(-bottom - margin, -top + margin),
        toolbar=models.Toolbar(tools=[models.PanTool(), zoom], active_scroll=zoom, logo=None),
        toolbar_location=None,
        sizing_mode="stretch_both",
        min_border=0,
        outline_line_width=0,
        lod_threshold=None,
    )
    extent = TILE_SIZE * 2**pyramid.finest_zoom * unit
    plot.add_tile(
        models.WMTSTileSource(
            url=tile_url,
            tile_size=SCREEN_TILE_SIZE,
            initial_resolution=extent / SCREEN_TILE_SIZE,
            max_zoom=pyramid.finest_zoom,
            x_origin_offset=0,
            y_origin_offset=extent,
            wrap_around=False,
        )
    )
    raster, cell = patch_raster(scene.corners * unit, scene.side * unit)
    place: dict[str, Any] = {"x": left, "y": -top, "dw": raster.shape[1] * cell, "dh": raster.shape[0] * cell}
    place |= {"origin": "top_left", "anchor": "top_left"}
    for number, layer in enumerate(scene.heatmap.layers()):
        opaque = np.column_stack([layer.colours(), np.full(len(layer.values), 255, np.uint8)]).view(np.uint32)[:, 0]
        source = models.ColumnDataSource({"image": [np.where(raster >= 0, opaque[raster], np.uint32(0))]})
        glyph = models.ImageRGBA(image="image", **place)
        plot.add_glyph(source, glyph, name=f"layer-{number}", visible=False)
    patches = models.ColumnDataSource({"raster": [raster]}, name="patches")
    outline = BoxAnnotation(name="outline", visible=False, fill_alpha=0, line_color="black", line_alpha=1, line_width=2)
    plot.add_layout(outline)
    on_move = models.CustomJS(args={"patches": patches}, code="point(cb_obj.x, -cb_obj.y, patches.data.raster[0])")
    plot.js_on_event("mousemove", on_move)
    if scene.mpp:
        plot.add_layout(ScaleBar(range=plot.x_range, unit="µm", location="bottom_left", name="scale-bar"))
    return plot, cell


def _layer(layer: ColourLayer) -> dict[str, Any]:
    return {
        "name": layer.name,
        "values": [float(f"{value:.4g}") for value in layer.values.tolist()],
        "highest": np.argsort(-layer.values)[:JUMPS].tolist(),
        "lowest": np.argsort(layer.values)[:JUMPS].tolist(),
    }


def slide_page(scenes: Scenes, number: int, token: str) -> str:
    scene = scenes[number]
    plot, cell = _plot(scene, f"/tiles/{number}/{{Z}}/{{X}}/{{Y}}.jpg?token={token}")
    unit = scene.mpp or 1.0
    layers = scene.heatmap.layers()
    numbered = enumerate(scenes.subjects)
    return _PAGES.get_template("slide.html").render(
        token=token,
        current=number,
        predicts=scenes.predicts,
        patients=[list(own) for _, own in groupby(numbered, lambda pair: pair[1].patient)],
        missing=scenes.files.missing,
        caption=scene.heatmap.caption.splitlines(),
        notice=scene.notice,
        layers=layers,
        state={
            "plot": json_item(plot),
            "layers": list(map(_layer, layers)),
            "x": scene.corners[:, 0].round(2).tolist(),
            "y": scene.corners[:, 1].round(2).tolist(),
            "origin": (scene.corners.min(0) * unit).tolist(),
            "side": scene.side,
            "width": scene.pyramid.width,
            "height": scene.pyramid.height,
            "unit": unit,
            "cell": cell,
        },
    )
