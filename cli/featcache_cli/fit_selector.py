import click

from featcache.commands.fit_selector import SelectorResult, fit_selector
from featcache_cli.build import subcommand
from featcache_stats.common.errors import counted, examples


@subcommand(fit_selector, example="featcache fit-selector cache --regions annotations.xml --out selector")
def command(result: SelectorResult) -> None:
    included, excluded = sum(each.included for each in result.slides), sum(each.excluded for each in result.slides)
    worst = min(result.slides, key=lambda each: each.accuracy)
    click.echo(f"{counted(len(result.slides), 'slide')}: {included:,} included and {excluded:,} excluded patches")
    for reason, names in result.unused.items():
        click.echo(f"  not used, {reason}: {examples(names)}")
    click.echo(
        f"On slides held out ({result.folds} folds): accuracy {result.accuracy:.3f}, "
        f"balanced accuracy {result.balanced_accuracy:.3f}, AUC {result.auc:.3f}\n"
        f"Least accurate slide: {worst.slide_id} ({worst.accuracy:.3f})\n"
        f"Selector: {result.folder}"
    )
