from featcache.study.command import run
from featcache_cli.build import plain_subcommand

command = plain_subcommand(
    run, example="featcache run study.toml --dry-run\nfeatcache run study.toml", failed=lambda result: result.failed
)
