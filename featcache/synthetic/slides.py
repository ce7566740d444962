"""Writing pixels as a pyramidal slide file in the layout of Aperio's scanners."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import cv2
import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray

Codec = Literal["jpeg-rgb", "jpeg-ycbcr", "jpeg2000-rgb", "jpeg2000-ycbcr"]
# A level's width and height, and its encoded tiles row by row. An empty tile is left out of the file.
EncodedLevel = tuple[int, int, Iterable[bytes]]

_COMPRESSION = {"jpeg-rgb": 7, "jpeg-ycbcr": 7, "jpeg2000-rgb": 33005, "jpeg2000-ycbcr": 33003}
_START, _END = b"\xff\xd8", b"\xff\xd9"
_TABLES, _FRAME, _SCAN = (0xDB, 0xC4), 0xC0, 0xDA


def write_slide(
    path: Path,
    pixels: NDArray[np.uint8],
    *,
    mpp: float | None = 0.5,
    tile: int = 240,
    codec: Codec = "jpeg-rgb",
    downsamples: Sequence[int] = (1, 4, 16),
    icc_profile: bytes | None = None,
) -> Path:
    """Write (height, width, 3) RGB `pixels` as an SVS file, with no scale if `mpp` is None, and return its path."""
    height, width = pixels.shape[:2]
    levels = []
    for factor in downsamples:
        size = width // factor, height // factor
        level = cv2.resize(pixels[: size[1] * factor, : size[0] * factor], size, interpolation=cv2.INTER_AREA)
        levels.append((*size, list(encode_tiles(np.asarray(level, np.uint8), tile, codec))))
    return write_levels(path, levels, mpp=mpp, tile=tile, codec=codec, icc_profile=icc_profile)


def write_levels(
    path: Path,
    levels: Sequence[EncodedLevel],
    *,
    mpp: float | None,
    tile: int,
    codec: Codec,
    icc_profile: bytes | None = None,
) -> Path:
    """Write tiles from `encode_tiles` as an SVS file. Repeating them makes a gigapixel slide in seconds."""
    description = "Aperio Image Library (synthetic)\n|AppMag = 20" + ("" if mpp is None else f"|MPP = {mpp}")
    tables = _split_jpeg(_jpeg(np.zeros((16, 16, 3), np.uint8), codec))[0] if _COMPRESSION[codec] == 7 else None
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path, bigtiff=levels[0][0] * levels[0][1] > 2**31) as tiff:
        for width, height, tiles in levels:
            tiff.write(
                iter(tiles),
                shape=(height, width, 3),
                dtype=np.uint8,
                tile=(tile, tile),
                compression=_COMPRESSION[codec],
                compressionargs={"outcolorspace": "rgb"} if codec == "jpeg-rgb" else None,
                photometric="rgb",
                jpegtables=tables,
                iccprofile=icc_profile,
                description=description,
                metadata=None,
            )
    return path


def encode_tiles(pixels: NDArray[np.uint8], tile: int, codec: Codec) -> Iterator[bytes]:
    """Yield the encoded tiles of an image, row by row."""
    height, width = pixels.shape[:2]
    for top in range(0, height, tile):
        for left in range(0, width, tile):
            part = pixels[top : top + tile, left : left + tile]
            whole = cv2.copyMakeBorder(part, 0, tile - part.shape[0], 0, tile - part.shape[1], cv2.BORDER_REPLICATE)
            yield _split_jpeg(_jpeg(whole, codec))[1] if _COMPRESSION[codec] == 7 else _jpeg2000(whole, codec)


def _jpeg(tile: cv2.typing.MatLike, codec: Codec) -> bytes:
    # Aperio's RGB tiles look like YCbCr to a decoder; only the TIFF's photometric tag says otherwise.
    given, subsampling = ("ycbcr", "444") if codec == "jpeg-rgb" else ("rgb", "420")
    return bytes(imagecodecs.jpeg8_encode(tile, 80, colorspace=given, outcolorspace="ycbcr", subsampling=subsampling))


def _jpeg2000(tile: cv2.typing.MatLike, codec: Codec) -> bytes:
    if codec == "jpeg2000-ycbcr":
        tile = cv2.cvtColor(tile, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]]
    return bytes(imagecodecs.jpeg2k_encode(tile, 40, codecformat="j2k", mct=codec == "jpeg2000-rgb", reversible=False))


def _split_jpeg(jpeg: bytes) -> tuple[bytes, bytes]:
    """Split a JPEG into the tables that all tiles share and the rest, dropping its application markers."""
    tables = b""
    frame = b""
    start = len(_START)
    while (marker := jpeg[start + 1]) != _SCAN:
        end = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
        if marker in _TABLES:
            tables += jpeg[start:end]
        elif marker == _FRAME:
            frame = jpeg[start:end]
        start = end
    return _START + tables + _END, _START + frame + jpeg[start:]
