import pytest

from featcache.synthetic.cohort import planted_cohort, write_slides

STUDY = """
slides = "slides"

[features.colors]

[cohort]
table = "clinical.csv"

[outcomes.mutation]
label = "mutation"

[fits.plain]
head = "linear"
repeats = 1
epochs = 3

[comparisons.main]
covariates = ["age"]
bootstrap = 50
"""


@pytest.fixture
def study(tmp_path):
    """A study of 40 synthetic patients, of whom the last four have no slide yet."""
    table, hidden = planted_cohort(40)
    table.to_csv(tmp_path / "clinical.csv", index=False)
    write_slides(tmp_path / "slides", dict(list(hidden.items())[:36]), size=(700, 700))
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"
