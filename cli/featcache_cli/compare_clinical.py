from featcache_cli.build import plain_subcommand
from featcache_stats.api import compare_clinical

EXAMPLE = """featcache compare-clinical --table clinical.csv --scores runs/survival \\
    --covariates age --covariates age+idh --out comparison"""

command = plain_subcommand(compare_clinical, example=EXAMPLE)
