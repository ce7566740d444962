"""The errors after which another reader may be tried."""

from featcache_stats.errors import SlideError


class ReaderError(SlideError):
    """This reader failed on the file, but another may not."""


class UnsupportedError(ReaderError):
    """The file is not in a format that this reader knows."""
