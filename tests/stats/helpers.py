import numpy as np
import pandas as pd
from scipy.special import expit

from featcache_stats.clinical.patients import read_patients
from featcache_stats.common.options import parse
from featcache_stats.options import OutcomeOptions, TableOptions
from featcache_stats.outcomes import read_outcomes

SURVIVAL = {"time": "days", "event": "dead"}
OUTCOMES = {
    "survival": SURVIVAL,
    "binary": {"label": "mutated"},
    "multiclass": {"label": "subtype"},
    "numeric": {"target": "purity"},
}


def patients_of(*tables, **options):
    return read_patients(parse(TableOptions, {"table": tables, **options}))


def outcome_of(table, **options):
    return read_outcomes(patients_of(table), parse(OutcomeOptions, options))[0]


def write(folder, text, name="clinical.csv"):
    path = folder / name
    path.write_bytes(text.encode())
    return path


def cohort(n=150, seed=0, *, effect=1.0, prefix="P"):
    """A synthetic cohort with tied times. Age and `score` act on every outcome, and `noise` on none."""
    rng = np.random.default_rng(seed)
    age, score = rng.normal(size=n), rng.normal(size=n)
    risk = 0.6 * age + effect * score
    death, loss = rng.exponential(900 * np.exp(-risk)), rng.uniform(100, 2500, n)
    logits = np.outer(score, [-effect, 0, effect])
    table = pd.DataFrame(
        {
            "patient_id": [f"{prefix}{row:04}" for row in range(n)],
            "age": (55 + 10 * age).round(),
            "sex": rng.choice(["female", "male"], n),
            "clinic": rng.choice(["north", "south", "west"], n),
            "days": np.ceil(np.minimum(death, loss) / 30) * 30,
            "dead": (death <= loss).astype(int),
            "mutated": (rng.random(n) < expit(risk - 0.5)).astype(int),
            "subtype": np.array(["a", "b", "c"])[(logits + rng.gumbel(size=(n, 3))).argmax(axis=1)],
            "purity": risk + rng.normal(size=n),
            "score": score,
            "probability": expit(score - 0.5),
            "noise": rng.normal(size=n),
        }
    )
    table[["score_a", "score_b", "score_c"]] = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return table
