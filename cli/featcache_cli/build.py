"""Making a click command from a library function and the options that it declares."""

from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, fields
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click

from featcache_stats.common.options import flag_name


def _value_type(annotation: Any, *, path: bool) -> Any:
    if get_origin(annotation) in (Sequence, Union, UnionType):
        return _value_type(next(member for member in get_args(annotation) if member is not NoneType), path=path)
    if get_origin(annotation) is Literal:
        return click.Choice(get_args(annotation))
    if path:
        return click.Path(readable=False)
    return annotation if annotation in (int, float, bool) else str


def _parameter(field: Field[Any]) -> click.Parameter:
    kind = _value_type(field.type, path=field.metadata["path"])
    repeatable = get_origin(field.type) is Sequence
    common = {"type": kind, "required": field.default is MISSING, "metavar": field.metadata["metavar"]}
    if field.metadata.get("argument"):
        return click.Argument([field.name], nargs=-1 if repeatable else 1, **common)
    if field.default is not MISSING:
        common["default"] = field.default
    flag = flag_name(field.name)
    text = field.metadata["description"]
    if kind is bool:
        spelling = flag if field.default is False else f"{flag}/--no-{flag[2:]}"
        return click.Option([spelling, field.name], is_flag=True, default=field.default, help=text)
    return click.Option([flag, field.name], multiple=repeatable, help=text, show_default=True, **common)


def plain_subcommand(
    function: Callable[..., Any], *, example: str, failed: Callable[[Any], bool] = lambda result: False
) -> click.Command:
    """Make the command for a public `function` whose result's `str` is all that it prints."""
    return subcommand(function, example=example, failed=failed)(lambda result: click.echo(str(result)))


def subcommand(
    function: Callable[..., Any], *, example: str, failed: Callable[[Any], bool] = lambda result: False
) -> Callable[[Callable[[Any], None]], click.Command]:
    """Make the command for a public `function`, from the decorated function that prints its result.

    `--json` prints the result itself instead. The exit status is 1 if `failed(result)`.
    """
    declared = fields(vars(function)["options"])
    text = vars(function)["summary"]
    for field in declared:
        if field.metadata.get("argument"):
            text += f"\n\n{field.metadata['metavar'] or field.name.upper()}: {field.metadata['description']}"

    def decorate(show: Callable[[Any], None]) -> click.Command:
        def callback(as_json: bool, **values: Any) -> None:
            result = function(**values)
            if as_json:
                from pydantic_core import to_json

                click.echo(to_json(result, indent=2, inf_nan_mode="null", fallback=lambda value: value.tolist()))
            else:
                show(result)
            if failed(result):
                raise click.exceptions.Exit(1)

        as_json = click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON.")
        epilog = "\b\nExample:\n" + "\n".join(f"  {line}" for line in example.splitlines())
        return click.Command(
            None, callback=callback, params=[*map(_parameter, declared), as_json], help=text, epilog=epilog
        )

    return decorate
