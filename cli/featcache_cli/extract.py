from functools import partial

import click
from tqdm import tqdm

from featcache.commands.extract import Extraction, extract
from featcache.progress import duration
from featcache_cli.build import subcommand
from featcache_stats.common.errors import counted, examples

_STAGES = {"storage": "storage", "decoding": "decoding", "model": "the model"}
_duration = partial(duration, tenths=True)


def _lines(result: Extraction) -> list[str]:
    slides = f"{counted(len(result.extracted), 'slide')} ({counted(result.patches, 'patch')})"
    sets = ", ".join(f'"{name}"' for name in result.sets)
    rest = f"{result.cached:,} already cached, {len(result.failures):,} {'would fail' if result.estimate else 'failed'}"
    if estimate := result.estimate:
        size = tqdm.format_sizeof(estimate.size, "B")
        lines = [
            f"Would extract {slides} into {sets}; {rest}.",
            f"Estimate: {_duration(estimate.seconds)} on this machine, {size} of disk.",
            f"Thumbnails with the patches: {estimate.page}",
        ]
    else:
        lines = [f"Extracted {slides} into {sets} in {_duration(result.seconds)}; {rest}."]
    if result.waited_on:
        busy = ", ".join(f"{stage} {_duration(result.busy[stage])}" for stage in _STAGES if stage in result.busy)
        rate = result.patches / result.seconds
        lines.append(f"{rate:,.0f} patches a second; it waited mostly on {_STAGES[result.waited_on]} ({busy}).")
    lines += [
        f"{slide_id}: {counted(count, 'patch')} left out over corrupt tiles"
        for slide_id, count in result.unreadable.items()
    ]
    return [*lines, f"Failed: {examples(result.failures, 20)}"] if result.failures else lines


@subcommand(
    extract,
    example="featcache extract slides/ --cache cache\nfeatcache extract slides.csv --cache cache --encoder uni",
    failed=lambda result: not result.ok,
)
def command(result: Extraction) -> None:
    click.echo("\n".join(_lines(result)))
