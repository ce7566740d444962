from featcache.commands.doctor import doctor
from featcache_cli.build import plain_subcommand

command = plain_subcommand(doctor, example="featcache doctor", failed=lambda result: result.broken)
