"""The demo's folder: a synthetic cohort, written over an earlier demo's and nothing else."""

import logging
from pathlib import Path

from featcache.synthetic.cohort import SYNTHETIC_SLIDE, planted_cohort, write_slides
from featcache_stats.clinical.tables import write_table
from featcache_stats.common.errors import DataError, examples
from featcache_stats.common.outputs import OutputKind, head_matches

SLIDE_PIXELS = (2240, 1792)
NOTICE_FILE = "SYNTHETIC.txt"
NOTICE_TEXT = "featcache demo drew these slides and patients. All of them are synthetic.\n"
NOTICE = OutputKind("the demo's notice", recognise=head_matches(NOTICE_TEXT + r"\Z"))
TABLE = OutputKind(
    "the demo's table", recognise=head_matches(r"patient_id,age,grade,months,status,mutation\nsynthetic-001,")
)

log = logging.getLogger(__name__)


def _check_folder(out: Path) -> None:
    advice = "give the demo a folder of its own with --out"
    NOTICE.check(out / NOTICE_FILE)
    if not (out / NOTICE_FILE).exists() and (others := [path.name for path in out.glob("[!.]*")]):
        raise DataError(f"{out} holds other files ({examples(others, 3)}); {advice}")
    for name in ("slides", "cache", "run", "report"):
        if (out / name).is_symlink():
            raise DataError(f"{out / name} is a link, which featcache does not write through; {advice}")


def write_cohort(out: Path, patients: int, *, seed: int, shuffled: bool) -> tuple[Path, Path]:
    """Write the slides and the clinical table, and return the slides' folder and the table's path."""
    slides = out / "slides"
    table = out / "clinical.csv"
    clinical, aggressiveness = planted_cohort(patients, seed=seed, shuffled=shuffled)
    slide_paths = [slides / f"{slide_id}.svs" for slide_id in aggressiveness]
    _check_folder(out)
    TABLE.check(table)
    SYNTHETIC_SLIDE.check(*slide_paths)

    planted = "the outcomes are shuffled" if shuffled else "dense nuclei mean short survival"
    log.info("Drawing a synthetic cohort of %d patients, in which %s", patients, planted)
    with NOTICE.writing(out / NOTICE_FILE) as partial:
        partial.write_text(NOTICE_TEXT, newline="\n")
    with TABLE.writing(table) as partial:
        write_table(partial, clinical)
    SYNTHETIC_SLIDE.remove(*set(slides.glob("synthetic-*.svs")) - set(slide_paths))  # of a larger cohort
    write_slides(slides, aggressiveness, size=SLIDE_PIXELS, seed=seed)
    return slides, table
