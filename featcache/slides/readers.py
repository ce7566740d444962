"""The table of readers. Each is imported only when it is used."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from featcache.slides.reader import Reader

# The name of each reader's module, and its class.
READERS = {
    "tiff": "TiffReader",
    "openslide": "OpenSlideReader",
    "image": "ImageReader",
    "cucim": "CucimReader",
    "nvjpeg": "NvjpegReader",
}
AUTOMATIC = ("tiff", "openslide", "image")  # fastest first; a slide gets the first that can read it
ON_GPU = "nvjpeg"  # comes before those where a GPU decodes


def open_slide(path: Path, reader: str) -> Reader:
    """Open with one of the READERS."""
    return getattr(import_module(f"featcache.slides.{reader}"), READERS[reader])(path)
