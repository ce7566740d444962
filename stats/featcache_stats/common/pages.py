"""Self-contained HTML pages, in which users' text stays text."""

import math
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from featcache_stats import __version__
from featcache_stats.common.files import replacing

TEMPLATES = Path(__file__).parents[1] / "templates"


def decimal(value: float | None, digits: int = 3, *, signed: bool = False) -> str:
    if value is None or math.isnan(value):
        return "–"
    style = "e" if abs(value) >= 1e9 else "f"
    return f"{value:{'+' if signed else ''}z.{digits}{style}}".replace("-", "−")


def interval(row: Any, name: str, digits: int = 3, *, signed: bool = False) -> str:
    """Write `row[name]` with `row[name_low]` and `row[name_high]`."""
    if math.isnan(row[name]):
        return "–"
    low, high = (decimal(row[f"{name}_{end}"], digits) for end in ("low", "high"))
    return f"{decimal(row[name], digits, signed=signed)} [{low}, {high}]"


def p_text(value: float, prefix: str = "") -> str:
    """Write "0.032" or "< 0.001"; with the prefix "p", "p = 0.032" or "p < 0.001"."""
    if value < 0.001:
        return f"{prefix} < 0.001".strip()
    return f"{prefix} = {decimal(value)}" if prefix else decimal(value)


def write_page(path: Path, template: Path, **context: Any) -> None:
    """Render the Jinja file `template`, which may extend "base.html" (`title`; blocks `style` and `body`).

    It replaces whatever is at `path`, so give it the temporary path of an `OutputKind`.
    """
    environment = Environment(
        loader=FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(decimal=decimal, interval=interval, p=p_text)
    page = environment.get_template(template.name).render(version=__version__, **context)
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")
