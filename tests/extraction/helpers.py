import numpy as np
import zarr

from featcache.commands.extract import extract
from featcache.synthetic.slides import write_slide
from tests.slides.helpers import openslide_pixels, tissue


def colors(slides, cache, **options):
    """Extract with the encoder that needs no weights, at the scale of the test slides."""
    return extract(slides, cache=cache, **{"encoder": "colors", "mpp": 0.5, "workers": 1} | options)


def slide(path, seed=0, **settings):
    """A slide of 5 × 4 patches, all tissue."""
    return write_slide(path, tissue(seed=seed), **settings)


def stored(cache, slide_id, name="colors"):
    """A slide as plain zarr reads it."""
    return zarr.open_group(cache, mode="r")[name][slide_id]


def cell_means(patch):
    side = len(patch) // 4
    return patch[: 4 * side, : 4 * side].reshape(4, side, 4, side, 3).mean(axis=(1, 3)).ravel()


def expected_colors(path, group):
    """What `colors` should give at a slide's stored coordinates, from OpenSlide's level 0."""
    size = (group.attrs["footprint"],) * 2
    return np.array([cell_means(openslide_pixels(path, corner, size)) for corner in group["coords"][:]])


def cosines(ours, theirs):
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    return (ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
