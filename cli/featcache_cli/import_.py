from featcache.commands.import_features import import_features
from featcache_cli.build import plain_subcommand

command = plain_subcommand(
    import_features,
    example="featcache import trident/features_uni_v1 --cache cache --name uni",
    failed=lambda result: bool(result.failures),
)
