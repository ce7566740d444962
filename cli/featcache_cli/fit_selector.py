from featcache.commands.fit_selector import fit_selector
from featcache_cli.build import plain_subcommand

command = plain_subcommand(
    fit_selector, example="featcache fit-selector cache --regions annotations.xml --out selector"
)
