"""Each patient's prediction by the clinical model and by the model that also has the score."""

from collections.abc import Sequence

import pandas as pd

from featcache_stats.common.arrays import Floats
from featcache_stats.metrics.predictions import Horizon, Prediction
from featcache_stats.outcomes import Outcome


def patient_risks(
    outcome: Outcome, horizons: Sequence[Horizon], combined: Prediction, clinical: Prediction | None = None
) -> pd.DataFrame:
    """A row for each patient, with `risk` at each horizon, `probability_CLASS` for each class, or `predicted`.

    The `clinical` model's columns have the same names, beginning with `clinical_`.
    """
    columns = _columns(outcome, horizons, combined)
    if clinical is not None:
        columns |= {f"clinical_{name}": values for name, values in _columns(outcome, horizons, clinical).items()}
    return pd.DataFrame({"patient_id": outcome.patients, **columns})


def _columns(outcome: Outcome, horizons: Sequence[Horizon], prediction: Prediction) -> dict[str, Floats]:
    if horizons:
        return {f"risk{horizon.at}": risks for horizon, risks in zip(horizons, prediction.risks.T, strict=True)}
    if outcome.score_classes:
        names = [f"probability_{name}" for name in outcome.score_classes]
        return dict(zip(names, prediction.scores.T, strict=True))
    return {"log_relative_hazard" if outcome.follow_up else "predicted": prediction.scores}
