from featcache.commands.remove import remove
from featcache_cli.build import plain_subcommand

command = plain_subcommand(remove, example="featcache remove cache --features resnet18 --slide TCGA-CS-4938-01Z-00-DX1")
