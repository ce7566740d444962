"""A synthetic cohort with a planted signal: the denser a slide's nuclei, the shorter the patient's survival."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from featcache.progress import progress_bar
from featcache.synthetic.slides import write_slide
from featcache.synthetic.tissue import draw_tissue
from featcache_stats.common.cpus import usable_cpus
from featcache_stats.common.outputs import OutputKind, head_matches

MPP = 0.5
SYNTHETIC_SLIDE = OutputKind("a synthetic slide", recognise=head_matches(r"II\*.*Aperio Image Library \(synthetic\)"))


def planted_cohort(patients: int, *, seed: int = 0, shuffled: bool = False) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return a clinical table, and each patient's hidden aggressiveness as a standard normal.

    Survival depends on that and on age. The grade is a noisy reading of it, so the slides add to the grade.
    With `shuffled`, the outcomes are permuted and nothing predicts them.
    """
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=patients)
    age = rng.normal(58, 11, patients).round()
    death = rng.exponential(40 / np.exp(1.1 * hidden + 0.045 * (age - 58)))
    last_contact = rng.uniform(24, 96, patients)
    table = pd.DataFrame(
        {
            "patient_id": [f"synthetic-{number:03}" for number in range(1, patients + 1)],
            "age": age.astype(int),
            "grade": np.where(hidden + rng.normal(0, 1.5, patients) > 0, "high", "low"),
            "months": np.minimum(death, last_contact).round(1),
            "status": np.where(death <= last_contact, "dead", "alive"),
            "mutation": np.where(hidden + rng.normal(0, 0.8, patients) > 0.3, "mutant", "wild-type"),
        }
    )
    if shuffled:
        outcomes = ["months", "status", "mutation"]
        table[outcomes] = table[outcomes].iloc[rng.permutation(patients)].reset_index(drop=True)
    return table, dict(zip(table["patient_id"], hidden.tolist(), strict=True))


def write_slides(folder: Path, aggressiveness: Mapping[str, float], *, size: tuple[int, int], seed: int = 0) -> None:
    """Write an SVS file of `size` pixels for each slide id, with nuclei the denser the more aggressive it is."""

    def write(number: int, slide_id: str) -> None:
        nuclei = 2000 * np.exp(0.45 * aggressiveness[slide_id])
        pixels = draw_tissue(*size, mpp=MPP, seed=seed * len(aggressiveness) + number, nuclei=nuclei, fill=0.65)
        with SYNTHETIC_SLIDE.writing(folder / f"{slide_id}.svs") as partial:
            write_slide(partial, pixels, mpp=MPP)

    folder.mkdir(parents=True, exist_ok=True)
    with (
        ThreadPoolExecutor(usable_cpus()) as pool,
        progress_bar("Drawing slides", total=len(aggressiveness), unit="slide") as bar,
    ):
        for _ in pool.map(write, range(len(aggressiveness)), aggressiveness):
            bar.update()
