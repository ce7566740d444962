"""The names that a set or a slide may have."""

from featcache.cache.marker import MARKER

NAME_RULE = 'must be 1 to 240 bytes of printable text, without slashes, and not start with "." or "__"'


def is_valid_name(name: str) -> bool:
    """Say whether `name` can be that of a set or a slide: one zarr node, inside its parent."""
    if not name.isprintable() or name == MARKER or name.startswith((".", "__")):
        return False
    return 0 < len(name.encode()) <= 240 and not {"/", "\\"} & set(name)
