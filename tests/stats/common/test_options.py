from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from featcache_stats.common.errors import DataError
from featcache_stats.common.options import Location, Options, command, option, parse
from featcache_stats.common.spelling import on_command_line


@dataclass(frozen=True, kw_only=True)
class PaintOptions(Options):
    canvas_file: Sequence[Location] = option("Where to paint.", (), path=True)
    hue: str = option("Unlike --canvas-file, no path.", "red")


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("use --canvas-file.", "use `canvas_file`."),
        ("the run's --hue isn't known (--no-hue)", "the run's `hue` isn't known (`hue=False`)"),
        ('column "a --hue b" of /data/--hue and x--hue, --hue.csv', None),
        ("not '--hue', nor --unheard-of", None),
        ("run featcache paint CACHE --hue red --canvas-file a", None),
        ("featcache paint --hue red; or give --hue", "featcache paint --hue red; or give `hue`"),
    ],
)
def test_an_error_names_options_as_its_caller_types_them(message, in_python):
    assert str(DataError(message)) == (in_python or message)
    with on_command_line():
        assert str(DataError(message)) == message


def test_a_tilde_is_expanded_in_paths_only(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    given = ["~/a", Path("~/b"), "name=~/c", "~$book.xlsx", "s3://bucket/~/d"]
    options = parse(PaintOptions, {"canvas_file": given, "hue": "~/a"})
    assert options.canvas_file == ("/home/ada/a", "/home/ada/b", "name=/home/ada/c", *given[3:])
    assert options.hue == "~/a"


def test_parameters_stand_between_the_summary_and_the_other_sections():
    @command(PaintOptions)
    def paint(options) -> None:
        """Paint.

        Returns
        -------
        None
        """

    assert paint.summary == "Paint."
    assert paint.__doc__.startswith("Paint.\n\nParameters\n----------\ncanvas_file : ")
    assert "hue : str, default 'red'\n    Unlike `canvas_file`, no path.\n\nReturns" in paint.__doc__
