"""The chart of an outcome's runs on a study's page."""

from collections.abc import Iterator, Mapping
from typing import Any

from featcache_stats.comparison.charts import ForestChart
from featcache_stats.comparison.digits import bracketed
from featcache_stats.comparison.report.canvas import svg_address, to_svg
from featcache_stats.comparison.report.figures import draw_all
from featcache_stats.resampling import Interval

MOST_RUNS = 20


def chart_address(outcome: Mapping[str, Any]) -> str:
    """Draw the first runs of a ranked outcome, each with its external results, as an SVG image's address."""
    labels, results = zip(*_results(outcome), strict=True)
    intervals = [Interval(result["value"], result["value_low"], result["value_high"]) for result in results]
    metric = outcome["metric"]
    columns = {f"{metric} [95% CI]": [bracketed(interval) for interval in intervals]}
    title = f"Out-of-sample {metric}"
    chart = ForestChart("runs", "", title, metric, labels, intervals, columns, null=outcome["chance"])
    return svg_address(to_svg(draw_all({"runs": chart})["runs"]))


def _results(outcome: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, float]]]:
    if outcome["choice"]:
        yield f"{outcome['choice']['score']} (to report)", outcome["choice"]
    for row in outcome["rows"][:MOST_RUNS]:
        name = row["score"].partition("/")[2]
        yield name, row
        for cohort, result in row["external"].items():
            yield f"{name}, tested in {cohort}", result
