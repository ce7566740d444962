from featcache.commands.demo import demo
from featcache_cli.build import plain_subcommand

command = plain_subcommand(demo, example="featcache demo --out featcache-demo")
