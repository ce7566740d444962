"""The former home of `CacheOptions`."""

from featcache.commands.options import CacheOptions as CacheOptions
