"""How much tissue each patient has. A head can read that from any features, and it can give away the outcome."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from featcache_stats.common.arrays import Floats
from featcache_stats.common.pages import p_text
from featcache_stats.models.codes import ALIASED
from featcache_stats.models.terms import Term
from featcache_stats.outcomes import Outcome

NAMES = {"patches": "the number of patches", "slides": "the number of slides", "pen": "the share of pen"}
KNOTS = 3  # few, since these columns join all the others in the joint check
WORTH_A_WARNING = 0.01


def per_patient(slides: pd.DataFrame) -> pd.DataFrame:
    """Sum up a table with each slide's `patient_id`, `patches` and, if known, `pen`: its patches' mean share of pen."""
    patients = slides["patient_id"]
    patches = slides["patches"].astype(float)
    amounts = pd.DataFrame({"slides": patches.groupby(patients).size(), "patches": patches.groupby(patients).sum()})
    if "pen" in slides:
        amounts["pen"] = (slides["pen"].astype(float) * patches).groupby(patients).sum(min_count=1) / amounts["patches"]
    return amounts.astype({"patches": int})


def amount_columns(amounts: pd.DataFrame, patients: pd.Index) -> dict[str, Floats]:
    """The columns of a design for each amount that differs between the patients, by the amount's name in words."""
    columns = {}
    for key in (key for key in NAMES if key in amounts):
        values = amounts[key].reindex(patients).astype(float)
        if values.nunique() > 1:
            values = np.sqrt(values.fillna(values.median()).clip(lower=0))  # all three have long tails
            columns[NAMES[key]] = Term(key).curved(values, KNOTS).columns(values)
    return columns


def predictive_amounts(outcome: Outcome, amounts: pd.DataFrame) -> dict[str, float]:
    """The amounts that predict the outcome on their own, in words, with the p-value of the likelihood-ratio test."""
    family = outcome.model()
    found = {}
    for name, columns in amount_columns(amounts, outcome.patients).items():
        null, fit = (family.fit(family.problem(design)) for design in (columns[:, :0], columns))
        freedom = np.count_nonzero(fit.status != ALIASED) - np.count_nonzero(null.status != ALIASED)
        p_value = float(chdtrc(freedom, max(0, 2 * (fit.log_likelihood - null.log_likelihood)))) if freedom else 1
        if p_value < WORTH_A_WARNING:
            found[name] = p_value
    return found


def warning_about(predictive: Mapping[str, float]) -> str | None:
    """Put the result of `predictive_amounts` in words."""
    if not predictive:
        return None
    named = " and ".join(f"{name} ({p_text(p_value, 'p')})" for name, p_value in predictive.items())
    return (
        f"{named[0].upper()}{named[1:]} alone {'predicts' if len(predictive) == 1 else 'each predict'} the outcome, so "
        "the score may reflect that rather than the tissue. compare-clinical tests whether it adds to them."
    )
