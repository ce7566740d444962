"""Listing encoders, and downloading them for machines without a network."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from featcache.encoders.registry import REGISTRY, Entry
from featcache_stats.common.deferred import deferred
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import Location, Options, command, option
from featcache_stats.common.results import Result

if TYPE_CHECKING:
    import pandas as pd

    from featcache.encoders import download, plugins
else:
    pd = deferred("pandas")
    download = deferred("featcache.encoders.download")
    plugins = deferred("featcache.encoders.plugins")

_COLUMNS = ("name", "features", "px", "µm/px", "access", "licence", "pooling", "on disk", "source")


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
class EncodersResult(Result):
    """The known encoders, and what was downloaded.

    Attributes
    ----------
    encoders
        The registry's rows.
    on_disk
        The names among them whose weights are on this machine.
    downloaded
        The folder of each download.
    plugins
        The encoders that other packages register, each with its package.
    """

    encoders: tuple[Entry, ...]
    on_disk: tuple[str, ...]
    downloaded: dict[str, str]
    plugins: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        if self.downloaded:
            return "\n".join(f"{name}: {folder}" for name, folder in self.downloaded.items())
        rows = [_COLUMNS, *(tuple(map(_cell, row)) for row in self._rows())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each encoder."""
        return pd.DataFrame(self._rows(), columns=_COLUMNS).convert_dtypes()

    def _repr_html_(self) -> str:
        return super()._repr_html_() if self.downloaded else self.to_frame().to_html(index=False, na_rep="", border=0)

    def _rows(self) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = []
        for entry in self.encoders:
            scale = (entry.width, entry.patch_size, entry.mpp)
            present = entry.name in self.on_disk
            rows.append((entry.name, *scale, entry.access, entry.licence, entry.pooling, present, entry.source))
        unknown = (None,) * (len(_COLUMNS) - 2)
        return rows + [(name, *unknown, f"the package {package}") for name, package in self.plugins.items()]


def _cell(value: object) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else ""
    return str(value)


@command(EncodersOptions)
def list_encoders(options: EncodersOptions) -> EncodersResult:
    """List the encoders known by name, with their scale and licence, or download weights.

    --encoder also takes any timm name, a Hugging Face repository or a local folder.

    Returns
    -------
    EncodersResult
        The encoders, which of them are on this machine, and the folder of each download.

    Examples
    --------
    >>> import featcache
    >>> table = featcache.list_encoders().to_frame().set_index("name")
    >>> print(table.loc["virchow2", "features"], table.loc["virchow2", "pooling"])
    2560 class+mean
    """
    downloaded = {name: str(download.download(name, options.out)) for name in options.download}
    on_disk = tuple(name for name, entry in REGISTRY.items() if download.is_on_disk(entry))
    installed = plugins.installed_plugins()
    packages = {name: plugins.packages_of(entry_points) for name, entry_points in sorted(installed.items())}
    return EncodersResult(tuple(REGISTRY.values()), on_disk, downloaded, packages)
