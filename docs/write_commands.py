"""Rewrite the reference in commands.md from the commands' own definitions."""

from dataclasses import fields
from pathlib import Path

import click

from featcache_cli.main import COMMANDS, main
from featcache_stats.api import OutcomeOptions, TableOptions

PAGE = Path(__file__).with_name("commands.md")
DIVIDER = "<!-- The rest is written by `make docs`. -->\n"
GROUPS = {"Tables": TableOptions, "Outcomes": OutcomeOptions}


def table(parameters: list[click.Parameter], context: click.Context) -> str:
    records = [
        record for each in parameters if isinstance(each, click.Option) and (record := each.get_help_record(context))
    ]
    rows = [
        f"| `{usage}` | {' '.join(text.split())} |" for usage, text in ((u.replace("|", r"\|"), t) for u, t in records)
    ]
    return "\n".join(["| Option | Meaning |", "| --- | --- |", *rows]) if rows else ""


def reference() -> str:
    sections, shared = [], {}
    for name in COMMANDS:
        command = main.get_command(click.Context(main), name)
        context = click.Context(command)
        own = {each.name: each for each in command.params if each.name != "as_json"}
        links = []
        for title, group in GROUPS.items():
            if (names := [each.name for each in fields(group)]) and own.keys() >= set(names):
                shared[title] = table([own.pop(each) for each in names], context)
                links.append(f"[{title.lower()}](#{title.lower().replace(' ', '-')})")
        usage = " ".join(["featcache", name, *command.collect_usage_pieces(context)])
        also = f"Also the options for {' and '.join(links)}." if links else ""
        sections += [f"## {name}", f"`{usage}`", command.help, table(list(own.values()), context), also]
    sections.append("## Shared options")
    sections += [part for title in GROUPS for part in (f"### {title}", shared[title])]
    return "\n" + "\n\n".join(filter(None, sections)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(DIVIDER)[0] + DIVIDER + reference())
