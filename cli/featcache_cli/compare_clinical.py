import click

from featcache_cli.build import subcommand
from featcache_stats.api import ComparisonResult, compare_clinical

EXAMPLE = """featcache compare-clinical --table clinical.csv --scores runs/survival \\
    --covariates age --covariates age+idh --out comparison"""


@subcommand(compare_clinical, example=EXAMPLE)
def command(result: ComparisonResult) -> None:
    from featcache_stats.pages import interval, p_text

    lines = [["covariates", "n", f"{result.metric} without", "with the score", "difference", "p"]]
    for row in result.rows:
        intervals = [interval(row, name, signed=name == "difference") for name in ("without", "with", "difference")]
        lines.append([row["covariates"], str(row["n"]), *intervals, p_text(row["p_value"])])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
    click.echo(f"\n{result.finding}\n\nReport: {result.report}")
