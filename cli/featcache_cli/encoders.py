from featcache.commands.encoders import list_encoders
from featcache_cli.build import plain_subcommand

command = plain_subcommand(
    list_encoders, example="featcache encoders\nfeatcache encoders --download resnet18 --out models"
)
