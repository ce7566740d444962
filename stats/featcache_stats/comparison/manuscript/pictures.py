"""Figures as a journal takes them: PDF with its fonts embedded, and PNG at 300 dpi."""

import io
import logging
from collections.abc import Mapping

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from featcache_stats.common.errors import examples
from featcache_stats.comparison.report.canvas import FONT, drawing

log = logging.getLogger(__name__)

DPI = 300


def pictures(figures: Mapping[str, Figure]) -> dict[str, bytes]:
    """Give the contents of each figure's two files, by their names."""
    files: dict[str, bytes] = {}
    with drawing():
        _find_fonts([text for figure in figures.values() for text in figure.findobj(Text)])
        for name, figure in figures.items():
            pdf = io.BytesIO()
            png = io.BytesIO()
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
            figure.savefig(png, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
            files |= {f"{name}.pdf": pdf.getvalue(), f"{name}.png": png.getvalue()}
    return files


def _find_fonts(texts: list[Text]) -> None:
    """Fall back on installed fonts for the characters that the usual one lacks, such as Chinese ones."""
    lacking = {character for text in texts for character in text.get_text() if not character.isspace()}
    families = []
    installed = sorted({font.name for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name})
    for family in [FONT, *installed]:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        if found := {character for character in lacking if font.get_char_index(ord(character))}:
            lacking -= found
            families.append(family)
        if not lacking:
            break
    else:
        log.warning("No installed font has %s, so the PDF and PNG figures show boxes there", examples(sorted(lacking)))
    for text in texts:
        text.set_fontfamily(families)
