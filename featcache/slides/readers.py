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
}
AUTOMATIC = ("tiff", "openslide", "image")  # fastest first; a slide gets the first that can read it


def open_slide(path: Path, reader: str) -> Reader:
    """Open with one of the READERS, or with "cucim on DEVICE"."""
    name, _, device = reader.partition(" on ")
    module = import_module(f"featcache.slides.{name}")
    return module.DeviceReader(path, device) if device else getattr(module, READERS[name])(path)
