from featcache.commands.info import info
from featcache_cli.build import plain_subcommand

command = plain_subcommand(info, example="featcache info cache --manifest slides.csv --page slides.html")
