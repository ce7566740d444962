"""The former home of the commands that work on a cache."""

from featcache.commands.export import export as export
from featcache.commands.import_features import import_features as import_features
from featcache.commands.info import info as info
from featcache.commands.remove import remove as remove
from featcache.commands.verify import verify as verify
