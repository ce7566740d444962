"""Rewrite the reference in commands.md from the commands' own definitions."""

from dataclasses import fields
from pathlib import Path

import click

from featcache_cli.main import COMMANDS, main
from featcache_stats.options import OutcomeOptions, TableOptions

PAGE = Path(__file__).with_name("commands.md")
DIVIDER = "<!-- The rest is written by `make docs`. -->\n"
GROUPS = {"Tables": TableOptions, "Outcomes": OutcomeOptions}


def table(parameters: list[click.Parameter], context: click.Context) -> str:
    rows = []
    for parameter in parameters:
        if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
            usage = record[0].replace("|", r"\|")
            rows.append(f"| `{usage}` | {' '.join(record[1].split())} |")
    return "\n".join(["| Option | Meaning |", "| --- | --- |", *rows]) if rows else ""


def reference() -> str:
    sections = []
    shared = {}
    for name in COMMANDS:
        command = main.get_command(click.Context(main), name)
        context = click.Context(command)
        own = {parameter.name: parameter for parameter in command.params if parameter.name != "as_json"}
        links = []
        for title, group in GROUPS.items():
            if (names := [field.name for field in fields(group)]) and own.keys() >= set(names):
                shared[title] = table([own.pop(option) for option in names], context)
                links.append(f"[{title.lower()}](#{title.lower().replace(' ', '-')})")
        usage = " ".join(["featcache", name, *command.collect_usage_pieces(context)])
        also = f"Also the options for {' and '.join(links)}." if links else ""
        sections += [f"## {name}", f"`{usage}`", command.help, table(list(own.values()), context), also]
    sections.append("## Shared options")
    sections += [part for title in GROUPS for part in (f"### {title}", shared[title])]
    return "\n" + "\n\n".join(filter(None, sections)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(DIVIDER)[0] + DIVIDER + reference())
