"""The former home of `clear_leftovers`."""

from featcache.cache.removal import clear_leftovers as clear_leftovers
