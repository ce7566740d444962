"""Listing encoders, and downloading them for machines without a network."""

from collections.abc import Sequence
from dataclasses import dataclass

from featcache.encoders.registry import REGISTRY, Entry
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, command, option


@dataclass(frozen=True, kw_only=True)
class EncodersOptions(Options):
    download: Sequence[str] = option("Fetch this encoder's weights now. Repeatable.", (), metavar="NAME")
    out: Location | None = option(
        "Also copy each download to a folder in DIR, which --encoder takes on a machine without a network.",
        None,
        metavar="DIR",
        path=True,
    )

    def __post_init__(self) -> None:
        if self.out is not None and not self.download:
            raise UsageError("--out needs --download NAME")


@dataclass(frozen=True)
class EncodersResult:
    """The registry, the names in it whose weights are on this machine, and the folder of each download."""

    encoders: tuple[Entry, ...]
    on_disk: tuple[str, ...]
    downloaded: dict[str, str]


@command(EncodersOptions)
def list_encoders(options: EncodersOptions) -> EncodersResult:
    """List the encoders known by name, with their scale and licence, or download weights.

    --encoder also takes any timm name, a Hugging Face repository or a local folder.
    """
    from featcache.encoders.download import download, is_on_disk

    downloaded = {name: str(download(name, options.out)) for name in options.download}
    on_disk = tuple(name for name, entry in REGISTRY.items() if is_on_disk(entry))
    return EncodersResult(tuple(REGISTRY.values()), on_disk, downloaded)
