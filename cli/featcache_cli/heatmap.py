import click

from featcache.commands.heatmap import Heatmaps, heatmap
from featcache_cli.build import subcommand


@subcommand(heatmap, example="featcache heatmap run cache slide-01 slide-02 --out heatmaps")
def command(result: Heatmaps) -> None:
    for slide in result.slides:
        files = [each for each in (slide.image, slide.gallery, slide.geojson, slide.table) if each]
        click.echo("\n  ".join([f"{slide.slide_id} ({slide.origin})", *map(str, files)]))
