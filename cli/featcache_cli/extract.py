from featcache.commands.extract import extract
from featcache_cli.build import plain_subcommand

command = plain_subcommand(
    extract,
    example="featcache extract slides/ --cache cache\nfeatcache extract slides.csv --cache cache --encoder uni",
    failed=lambda result: not result.ok,
)
