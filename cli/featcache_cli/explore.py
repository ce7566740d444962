from featcache.commands.explore import explore
from featcache_cli.build import plain_subcommand

command = plain_subcommand(explore, example="featcache explore cache --table clinical.csv --run run --out cohort")
