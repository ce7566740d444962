import numpy as np

from featcache.cache.pixels import PixelSpool, encode_image
from featcache.cache.recipe import Recipe
from featcache.cache.slide import SlideData, SlideRecord

RECIPE = Recipe({"encoder": "noise", "mpp": 1.0, "patch_size": 224}, {"overlap": 0})


def slide_data(rows=40, dimension=8, seed=0, *, kept=()):
    rng = np.random.default_rng(seed)
    pixels = PixelSpool()
    for row in kept:
        pixels.add(row, encode_image(np.full((32, 32, 3), row, np.uint8)))
    return SlideData(
        features=rng.normal(size=(rows, dimension)).astype(np.float16),
        coords=np.column_stack(np.divmod(np.arange(rows), 10)) * 448,
        quality={"tissue": rng.random(rows, np.float32), "focus": 100 * rng.random(rows, np.float32)},
        thumbnail=np.full((50, 50, 3), 200, np.uint8),
        mask=rng.random((20, 20)) > 0.5,
        pixels=pixels,
    )


def slide_record(slide_id="a", fingerprint="one", **others):
    sizes = {"footprint": 448.0, "mpp": 0.5, "width": 5000, "height": 5000}
    return SlideRecord(slide_id=slide_id, fingerprint=fingerprint, **sizes | others)


def snapshot(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
