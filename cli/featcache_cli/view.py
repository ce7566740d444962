import click

from featcache.commands.view import Viewer, view
from featcache_cli.build import plain_subcommand


def _serve(viewer: Viewer) -> bool:
    """Wait once the address is printed, whether as text or as JSON. Ctrl-C is no failure."""
    click.echo("Press Ctrl-C to stop.", err=True)
    viewer.wait()
    return False


command = plain_subcommand(view, example="featcache view run cache --slides slides", failed=_serve)
