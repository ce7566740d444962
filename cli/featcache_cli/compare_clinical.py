import click

from featcache_cli.build import subcommand
from featcache_stats.api import ComparisonResult, compare_clinical

EXAMPLE = """featcache compare-clinical --table clinical.csv --scores runs/survival \\
    --covariates age --covariates age+idh --out comparison"""


def comparison_text(result: ComparisonResult) -> str:
    from featcache_stats.common.pages import interval, p_text

    lines = [["covariates", "n", f"{result.metric} without", "with the score", "difference", "p"]]
    for row in result.rows:
        intervals = [interval(row, name, signed=name == "difference") for name in ("without", "with", "difference")]
        lines.append([row["covariates"], str(row["n"]), *intervals, p_text(row["p_value"])])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    text = f"{table}\n\n{result.finding}".replace("−", "-")  # a hyphen pastes as a number, and every console has it
    return f"{text}\n\nReport: {result.report}"


@subcommand(compare_clinical, example=EXAMPLE)
def command(result: ComparisonResult) -> None:
    click.echo(comparison_text(result))
