"""A document as a Word file."""

import io
from collections.abc import Sequence
from typing import Any

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_COLOR_INDEX
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Cm, Pt, RGBColor

from featcache_stats.comparison.manuscript.document import FOR_AUTHORS, Block, Grid, Heading, Paragraph, printable

FONT = "Arial"


def to_word(title: str, blocks: Sequence[Block]) -> bytes:
    document = _empty(title)
    for block in blocks:
        if isinstance(block, Heading):
            document.add_heading(printable(block.text), 2)
        elif isinstance(block, Paragraph):
            _add_paragraph(document, block)
        else:
            _add_table(document, block)
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def _empty(title: str) -> Any:
    document: Any = docx.Document()
    document.core_properties.title = title
    document.core_properties.author = document.core_properties.comments = ""
    page = document.sections[0]
    page.page_width = Cm(21)
    page.page_height = Cm(29.7)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Cm(2)
    for name, size in {"Normal": 10, "Heading 1": 14, "Heading 2": 11, "Caption": 10, "No Spacing": 8}.items():
        font = document.styles[name].font
        font.name = FONT
        font.size = Pt(size)
        font.color.rgb = RGBColor(0, 0, 0)
    in_tables = document.styles["No Spacing"].paragraph_format
    in_tables.space_before = in_tables.space_after = Pt(1.5)
    document.add_heading(title, 1)
    return document


def _add_paragraph(document: Any, block: Paragraph) -> None:
    paragraph = document.add_paragraph()
    if block.lead:
        paragraph.add_run(printable(block.lead) + " ").bold = True
    for part in FOR_AUTHORS.split(printable(block.text)):
        run = paragraph.add_run(part)
        if FOR_AUTHORS.fullmatch(part):
            run.font.highlight_color = WD_COLOR_INDEX.YELLOW


def _add_table(document: Any, grid: Grid) -> None:
    caption = document.add_paragraph(printable(grid.caption), "Caption").paragraph_format
    caption.keep_with_next = True
    caption.space_before = Pt(16)
    caption.space_after = Pt(4)
    table = document.add_table(0, len(grid.header))
    table.autofit = False
    for column, width in zip(table.columns, grid.widths(), strict=True):
        column.width = Cm(width)
    style_id = document.styles["No Spacing"].style_id
    for place, texts in enumerate([[[heading] for heading in grid.header], *grid.lines()]):
        row = table.add_row()
        flags = ["w:cantSplit", "w:tblHeader"] if place == 0 else ["w:cantSplit"]
        row._tr.get_or_add_trPr().extend(map(OxmlElement, flags))
        edges = ["top", "bottom"] if place == 0 else ["bottom"] * (place == len(grid.rows))
        for index, (cell, lines) in enumerate(zip(row.cells, texts, strict=True)):
            paragraph = cell.paragraphs[0]
            paragraph._p.style = style_id  # the public setter searches all styles for each cell
            paragraph.add_run("\n".join(printable(line).strip() for line in lines)).bold = place == 0 or None
            paragraph.paragraph_format.keep_with_next = len(grid.rows) <= 25 or place == 0
            if index >= grid.text_columns:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            elif lines[0].startswith(" "):
                paragraph.paragraph_format.left_indent = Cm(0.4)
            _rule(cell, edges)
    document.add_paragraph(printable(grid.note), "No Spacing")


def _rule(cell: Any, edges: Sequence[str]) -> None:
    """python-docx has no call for a cell's borders."""
    if edges:
        borders = OxmlElement("w:tcBorders")
        borders.extend(OxmlElement(f"w:{edge}", {qn("w:val"): "single", qn("w:sz"): "6"}) for edge in edges)
        cell._tc.get_or_add_tcPr().append(borders)
