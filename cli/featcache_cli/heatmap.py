from featcache.commands.heatmap import heatmap
from featcache_cli.build import plain_subcommand

command = plain_subcommand(
    heatmap,
    example="featcache heatmap run cache slide-01 --out heatmaps\nfeatcache heatmap run cache all --out heatmaps",
)
