from featcache.commands.predict import predict
from featcache_cli.build import plain_subcommand

command = plain_subcommand(
    predict,
    example="featcache predict model slide.svs --heatmap heatmaps\n"
    "featcache predict run cache --table clinical.csv --where grade=3 --out grade3.csv",
    failed=lambda result: bool(result.failures),
)
