"""A document as a LaTeX file that compiles on its own. Users' text stays in it as typed, in UTF-8."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from featcache_stats.comparison.manuscript.document import FOR_AUTHORS, Block, Grid, Heading, Paragraph, printable

COLUMN_GAP = 0.3  # cm

_ESCAPES = {character: "\\" + character for character in "{}$&#%"} | {
    "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "_": r"\_\allowbreak{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}",
    '"': r"\textquotedbl{}",
}  # fmt: skip
# What pdfLaTeX lacks among the characters of medical writing, beside Greek letters and raised or lowered digits.
_SYMBOLS = {
    "−": "-", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "√": r"\surd", "∞": r"\infty",
    "\N{PRIME}": "'", "⁺": "^+", "⁻": "^-", "∆": r"\Delta", "ς": r"\varsigma", "\u03bf": "o",
}  # fmt: skip
_LOOKALIKES = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True))  # noqa: RUF001
_BUILT_IN = re.compile("[\x00-\u017f–—‘’“”„…†‡•‰€™←→↑↓]")  # noqa: RUF001

_PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[a4paper,margin=2cm]{geometry}
\usepackage{array,booktabs,longtable,iftex}
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}
  %% Characters that pdfLaTeX does not know. For another script, use LuaLaTeX or XeLaTeX with a font that has it.
  \newcommand{\supply}[3]{\ifcsname u8:\detokenize{#1}\endcsname\else\DeclareUnicodeCharacter{#2}{#3}\fi}
%s\else
  \usepackage{fontspec}
  \IfFontExistsTF{DejaVu Serif}{\setmainfont{DejaVu Serif}[Scale=0.85]}{}
\fi
\setlength{\tabcolsep}{%gcm}
\setlength{\parindent}{0pt}
\setlength{\parskip}{6pt}
\setlength{\emergencystretch}{3em}
\setlength{\LTcapwidth}{\textwidth}
\setlength{\LTpost}{0pt}
\renewcommand{\arraystretch}{1.2}
\begin{document}
"""


def to_latex(title: str, blocks: Sequence[Block]) -> str:
    body = "\n\n".join([rf"\section*{{{escaped(title)}}}", *map(_block, blocks)])
    supplied = "".join(
        f"  \\supply{{{character}}}{{{ord(character):04X}}}{{{_command(character) or f'[U+{ord(character):04X}]'}}}\n"
        for character in sorted(set(body))
        if not character.isascii()
    )
    return _PREAMBLE % (supplied, COLUMN_GAP / 2) + body + "\n\n\\end{document}\n"


def beyond_pdflatex(text: str) -> set[str]:
    """The characters that pdfLaTeX may show only by their code."""
    return {character for character in set(text) if not (_BUILT_IN.match(character) or _command(character))}


def escaped(text: str) -> str:
    text = "".join(_ESCAPES.get(character, character) for character in printable(text))
    return re.sub(r"([-,'])(?=\1)", r"\1{}", text)  # which would join into one sign


def _command(character: str) -> str | None:
    name = unicodedata.name(character, "")
    if character in _LOOKALIKES:
        return _LOOKALIKES[character]
    if character in _SYMBOLS:
        symbol = _SYMBOLS[character]
    elif greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", name):
        if not "Α" <= character <= "ω":  # noqa: RUF001
            return None
        letter = greek[2].lower().replace("lamda", "lambda")
        symbol = "\\" + (letter if greek[1] == "SMALL" else letter.capitalize())
    elif name.startswith(("SUPERSCRIPT", "SUBSCRIPT")) and character.isdigit():
        symbol = f"{'^' if name.startswith('SUPER') else '_'}{unicodedata.digit(character)}"
    else:
        return None
    return rf"\ensuremath{{{symbol}}}"


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return rf"\subsection*{{{escaped(block.text)}}}"
    if isinstance(block, Paragraph):
        text = FOR_AUTHORS.sub(r"\\textbf{\1}", escaped(block.text))
        return rf"\textbf{{{escaped(block.lead)}}} {text}" if block.lead else text
    return "\n".join(_table(block))


def _table(grid: Grid) -> Iterator[str]:
    columns = " ".join(
        rf">{{\ragged{'right' if index < grid.text_columns else 'left'}}}p{{{width - COLUMN_GAP - 0.01:.2f}cm}}"
        for index, width in enumerate(grid.widths())
    )
    header = " & ".join(rf"\textbf{{{escaped(heading)}}}" for heading in grid.header)
    header = rf"\toprule {header} \tabularnewline \midrule"
    yield r"{\small"
    yield rf"\begin{{longtable}}{{{columns}}}"
    caption = rf"\normalsize\textbf{{{escaped(grid.caption)}}}"
    yield rf"\multicolumn{{{len(grid.header)}}}{{p{{16.6cm}}}}{{{caption}}} \\*[4pt]"
    yield rf"{header} \endfirsthead"
    yield rf"{header} \endhead"
    # An empty group keeps a [ or * at the start of a row from being read as an option of the line break before it.
    for row in grid.lines():
        indent = r"\hangindent1em\hspace*{1em}" if row[0][0].startswith(" ") else "{}"
        ending = r" \tabularnewline" + "*" * (len(grid.rows) <= 25)
        cells = (r"\linebreak{}".join(escaped(line.strip()) for line in cell) for cell in row)
        yield indent + " & ".join(cells) + ending
    yield r"\bottomrule"
    yield r"\end{longtable}"
    yield rf"\footnotesize {escaped(grid.note)}\par}}\bigskip"
