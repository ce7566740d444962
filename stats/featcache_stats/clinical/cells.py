"""What the text of a cell means: a missing value, a number, a category or a patient."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

from featcache_stats.common.errors import DataError, examples, suggestion

# A lone "-" and "none" are not here: they are results in columns such as a stain's or a treatment's.
MISSING = frozenset({
    "", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "--", "missing", "unknown", "not reported", "not available",
    "not applicable", "not evaluated", "[not available]", "[not applicable]", "[not evaluated]", "[not reported]",
    "[unknown]", "[discrepancy]", "[pending]", "[completed]",
})  # fmt: skip

YES_NO = {"1": True, "yes": True, "y": True, "true": True, "0": False, "no": False, "n": False, "false": False}
STATUSES = {
    **dict.fromkeys(("dead", "deceased", "died", "death", "event", "progressed", "progression", "recurred"), True),
    **dict.fromkeys(("recurrence", "relapsed", "relapse", "recurred/progressed"), True),
    **dict.fromkeys(("alive", "living", "censored", "no event", "diseasefree", "disease free", "disease-free"), False),
}
FINDINGS = {
    **dict.fromkeys(("positive", "pos", "+", "present", "mutant", "mutated", "mut"), True),
    **dict.fromkeys(("negative", "neg", "-", "absent", "wt", "wildtype", "wild-type", "wild type"), False),
}

_NUMBER = r"[+-]?((\d+|[1-9]\d{{0,2}}([{group} ']\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d{{1,3}})?"
_NUMBER_WITH = {
    ".": re.compile(_NUMBER.format(mark=".", group=","), re.ASCII),
    ",": re.compile(_NUMBER.format(mark=",", group="."), re.ASCII),
}
_SUPERSCRIPT = re.compile("[¹²³⁰-⁹]")  # a power or a footnote, which `folded` would turn into a further digit
_BARCODE = re.compile(r"TCGA-([A-Z0-9]{2})-[A-Z0-9]{4}(?=$|[-._])", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average)(:.*| \(.*\)| (\d+ ?)?(slides|patients|cases|files)?)?")
_CODED = re.compile(r"(\d+) ?: ?(\D.*)")


def folded(text: str) -> str:
    """Drop what does not change the meaning of a cell: case, width, spacing and a closing period."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").casefold().split()).removesuffix(".")


@lru_cache(maxsize=1 << 16)  # every look-up of a column asks this of every header
def name_key(name: str) -> str:
    """Make "Days to death", "days_to_death" and "days.to.death" equal."""
    return re.sub(r"[\s_.-]+", "", folded(name))


def is_missing(text: str) -> bool:
    return folded(text) in MISSING


def is_total(text: str) -> bool:
    """Whether the text labels a row of totals, as "Total", "Sum:" and "Total (40 slides)" do."""
    return bool(_TOTAL.fullmatch(folded(text)))


def number(text: str, mark: str) -> float | None:
    """Read a number whose decimal mark is `mark`, or return None if the text is not one."""
    if _SUPERSCRIPT.search(text):
        return None
    text = folded(text)
    if not _NUMBER_WITH[mark].fullmatch(text):
        return None
    value = float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, "."))
    return value if abs(value) < float("inf") else None


def looks_numeric(text: str) -> bool:
    """Whether the text is a number, even one that cannot be read, such as "(0.5)", "<5" or "40%"."""
    return bool(re.fullmatch(r"\W*\d[\d.,' ]*(e[+-]?\d+)?\W*", folded(text)))


def category_key(text: str) -> str:
    """Make the spellings of one category equal, such as "Male" and "male ", or "2" and "2.0"."""
    text = folded(text)
    return re.sub(r"^(-?\d+)\.0{1,2}$", r"\1", text)


def spellings(text: str) -> list[str]:
    """The keys that a category answers to: cBioPortal's "1:DECEASED" is also "deceased" and "1"."""
    key = category_key(text)
    coded = _CODED.fullmatch(key)
    return [key, coded[2], coded[1]] if coded else [key]


def polarity(text: str, words: Mapping[str, bool] = STATUSES | FINDINGS | YES_NO) -> bool | None:
    """Whether a category says that something happened or was found, if it is one of `words`."""
    return next((words[key] for key in spellings(text) if key in words), None)


def pick(typed: str, values: Iterable[str], *, context: str) -> set[str]:
    """Return the `values` that the user's "A,B" names. A value may hold commas itself, and "NA" names the value ""."""
    known = sorted(set(values))
    answering: dict[str, set[str]] = {}
    for value in known:
        for key in spellings(value):
            answering.setdefault(key, set()).add(value)
    if "" in known:
        answering["na"] = {""}
    pieces = typed.split(",")
    most_pieces = 1 + max((key.count(",") for key in answering), default=0)
    picked: set[str] = set()
    while pieces:
        heads = [category_key(",".join(pieces[:length])) for length in range(1, min(len(pieces), most_pieces) + 1)]
        length = max((length for length, head in enumerate(heads, 1) if head in answering), default=0)
        if not length:
            held = examples(f'"{value}"' for value in known if value)
            raise DataError(f'{context} has no value "{pieces[0]}" (it holds {held}){suggestion(pieces[0], known)}')
        picked |= answering[heads[length - 1]]
        pieces = pieces[length:]
    return picked


def tcga_patient(name: str) -> str | None:
    """The patient of a TCGA barcode or slide name."""
    barcode = _BARCODE.match(name)
    return barcode[0].upper() if barcode else None


def tcga_site(name: str) -> str | None:
    """The tissue source site of a TCGA barcode or slide name."""
    barcode = _BARCODE.match(name)
    return barcode[1].upper() if barcode else None


def patient_id(text: str) -> str:
    """An id as typed, except that a TCGA sample or slide stands for its patient."""
    return tcga_patient(text) or unicodedata.normalize("NFC", text)
