from featcache.commands.fit_mil import fit_mil
from featcache_cli.build import plain_subcommand

command = plain_subcommand(
    fit_mil,
    example="featcache fit-mil cache --table clinical.csv --time days --event status --out run\n"
    "featcache fit-mil cache --table clinical.csv --label idh --head abmil --out run-idh",
)
