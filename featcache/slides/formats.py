"""What a file's name and first bytes say: whether it is a slide, one that no reader takes, or another slide's file."""

import re
from collections.abc import Collection
from pathlib import Path

SLIDE_SUFFIXES = frozenset((
    ".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".avs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide",
    ".vms", ".vmu", ".czi", ".dcm",
))  # fmt: skip
IMAGE_SUFFIXES = frozenset((".png", ".jpg", ".jpeg"))
UNREAD_FORMATS = {
    ".vsi": "Olympus VSI",
    ".ets": "Olympus ETS",
    ".oir": "Olympus OIR",
    ".isyntax": "Philips iSyntax",
    ".i2syntax": "Philips iSyntax",
    ".sdpc": "SDPC",
    ".kfb": "KFBIO",
    ".kfbf": "KFBIO",
    ".mds": "Motic",
    ".mdsx": "Motic",
    ".tmap": "TMAP",
    ".tron": "TRON",
    ".zyp": "ZYP",
    ".ibl": "IBL",
    ".vmic": "PreciPoint VMIC",
    ".iris": "Iris",
    ".szi": "Deep Zoom",
    ".dzi": "Deep Zoom",
    ".nd2": "Nikon ND2",
    ".lif": "Leica LIF",
    ".zvi": "Zeiss ZVI",
    ".jp2": "plain JPEG 2000",
    ".jpx": "plain JPEG 2000",
}
# What Linux, Windows and network drives keep beside the user's files: deleted slides, thumbnails, or nothing readable.
SYSTEM_FOLDERS = frozenset((
    "lost+found", "$recycle.bin", "system volume information", "@eadir", "#recycle", "#snapshot", "@recycle",
))  # fmt: skip
MRXS_INDEX = "Slidedat.ini"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_PICTURE_OF_A_SLIDE = re.compile(r"[ ._-](label|macro|thumb|thumbnail|preview|overview)$")
_PICTURE_STARTS = {b"\x89PNG": "PNG", b"\xff\xd8\xff": "JPEG"}


def is_slide(path: Path) -> bool:
    """Say whether a folder's entry is a slide, readable or not. Plain pictures are slides unless they accompany one."""
    return (path.suffix.lower() in SLIDE_SUFFIXES and not path.is_dir()) or unread_format(path) is not None


def unread_format(path: Path) -> str | None:
    """Say that a slide is in a format that no reader takes, if its name shows that."""
    name = UNREAD_FORMATS.get(path.suffix.lower())
    if path.is_dir():
        name = "OME-Zarr" if _is_ome_zarr(path) else None
    elif path.name.lower().endswith((".ome.zarr", ".zarr.zip")):
        name = "OME-Zarr"
    return name and (
        f"{path.name} is in the {name} format, which featcache does not read; convert it to a pyramidal TIFF or "
        "OME-TIFF, with the scanner's software or Bio-Formats"
    )


def _is_ome_zarr(folder: Path) -> bool:
    """A cache is a zarr group too, and may be named like one."""
    if folder.name.lower().endswith(".ome.zarr"):
        return True
    attributes = (file.read_bytes() for file in (folder / ".zattrs", folder / "zarr.json") if file.is_file())
    return any(b'"multiscales"' in text or b'"bioformats2raw.layout"' in text for text in attributes)


class Companions:
    """What scanners write beside the slides of one folder: labels, previews and folders of data."""

    def __init__(self, slides: Collection[Path]) -> None:
        unread = {slide.stem.lower() for slide in slides if slide.suffix.lower() in UNREAD_FORMATS}
        # A picture with the very name of an unread slide is its preview, and no conversion of it.
        self._previews = unread | {slide.name.lower() for slide in slides}
        self._slides = self._previews | {slide.stem.lower() for slide in slides}
        self._folders = {name for stem in unread for name in (f"_{stem}_", f"{stem}_files")}
        self._folders |= {slide.stem.lower() for slide in slides if slide.suffix.lower() == ".mrxs"}

    def __contains__(self, entry: Path) -> bool:
        if entry.is_dir():
            return entry.name.lower() in self._folders
        stem = entry.stem.lower()
        ending = _PICTURE_OF_A_SLIDE.search(stem)
        return stem in self._previews or (ending is not None and stem[: ending.start()] in self._slides)


def why_unknown(path: Path) -> str:
    """Say what is wrong with a file that no reader recognises."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        return "the file is empty, and so not a slide in any known format; copy or download it again"
    if head[:4] in TIFF_STARTS:
        pointer = head[8:16] if b"+" in head[:4] else head[4:8]
        if size < 16 or int.from_bytes(pointer, "little" if head.startswith(b"II") else "big") >= size:
            return "the file is cut short; copy or download it again"
        return "it is a TIFF, but its header is damaged or has a layout that no reader takes"
    if kind := next((kind for start, kind in _PICTURE_STARTS.items() if head.startswith(start)), None):
        return f"it starts as a {kind} picture does, but its header cannot be read"
    if head.startswith((b"version https://git-lfs", b"/annex/")):
        return "it is a Git LFS or git-annex pointer, and not the slide itself; fetch the real file"
    if re.fullmatch(rb"[\t\n\r -~]+", head):
        return "it holds text, and is not a slide or an image in any known format"
    return "it is not a slide or an image in any known format"
