"""The options of every command that reads a cache."""

from dataclasses import KW_ONLY, dataclass

from featcache_stats.common.options import Location, Options, argument, option


@dataclass(frozen=True)
class CacheOptions(Options):
    cache: Location = argument("The cache: a folder or an s3:// URL.", path=True)
    _: KW_ONLY
    features: str | None = option("The feature set, where the cache holds several.", None, metavar="SET")
