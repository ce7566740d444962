"""The errors about slides that callers tell apart."""

from featcache_stats.common.errors import DataError, SlideError


class NoSlidesError(DataError):
    """A path is missing, or is a folder without slides."""


class ReaderError(SlideError):
    """This reader failed on the file, but another may not."""


class UnsupportedError(ReaderError):
    """The file is not in a format that this reader knows."""


class GpuDecodingError(ReaderError):
    """The GPU cannot be trusted with this slide, which says nothing against the file."""
