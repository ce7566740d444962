from featcache.commands.export import export
from featcache_cli.build import plain_subcommand

command = plain_subcommand(
    export, example="featcache export cache --out h5_files", failed=lambda result: bool(result.failures)
)
