from featcache.commands.verify import verify
from featcache_cli.build import plain_subcommand

command = plain_subcommand(verify, example="featcache verify cache", failed=lambda result: bool(result.damaged))
