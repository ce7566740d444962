"""The `featcache` command: it finds the subcommands and turns the user's mistakes into messages."""

import atexit
import gc
import logging
from importlib import import_module
from typing import Any

import click

from featcache_stats import __version__
from featcache_stats.common.errors import FeatcacheError, UsageError
from featcache_stats.common.spelling import on_command_line

# In the order of the help page. Each is the module of the same name, which holds a `command`.
COMMANDS = (
    "demo", "extract", "fit-mil", "compare-clinical", "package", "predict", "heatmap", "explore", "view", "run",
    "fit-selector", "info", "verify", "remove", "import", "export", "encoders", "doctor",
)  # fmt: skip


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        with tqdm.external_write_mode():
            click.echo(self.format(record), err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = "import_" if cmd_name == "import" else cmd_name.replace("-", "_")
        command: click.Command = import_module(f"featcache_cli.{module}").command
        command.name = cmd_name
        return command

    def invoke(self, ctx: click.Context) -> Any:
        with on_command_line():
            try:
                return super().invoke(ctx)
            except UsageError as error:
                raise click.UsageError(str(error)) from error
            except BrokenPipeError:
                raise  # click ends quietly when a pager or `head` closes the pipe
            except FeatcacheError as error:
                raise click.ClickException(str(error)) from error
            except OSError as error:
                named = error.filename and error.strerror
                raise click.ClickException(f"{error.filename}: {error.strerror}" if named else str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="featcache")
def main() -> None:
    """Read whole-slide images once, then train and test multiple-instance models from the cache.

    Start with `featcache demo`.
    """
    # Otherwise the collector walks all of torch's objects, several times as they are imported and again at the exit.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    for package in ("featcache", "featcache_stats"):
        logger = logging.getLogger(package)
        logger.setLevel(logging.INFO)
        logger.handlers = [_Notices()]
