from featcache.commands.package import package
from featcache_cli.build import plain_subcommand

command = plain_subcommand(package, example="featcache package run --out model --comparison comparison")
