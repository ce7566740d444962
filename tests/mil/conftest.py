import pytest

from tests.mil.helpers import planted, write_cache


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """The `cache` and `table` arguments of a cohort of 48. Tests must leave both as they are."""
    folder = tmp_path_factory.mktemp("cohort")
    bags, table = planted()
    table.to_csv(folder / "clinical.csv", index=False)
    return {"cache": write_cache(folder / "cache", table["patient_id"], bags), "table": folder / "clinical.csv"}
