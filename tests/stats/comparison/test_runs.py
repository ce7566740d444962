import pytest

from featcache_stats.common.errors import DataError
from tests.mil.helpers import OUTCOMES, planted, write_cache
from tests.stats.helpers import cohort


@pytest.fixture(scope="module")
def hospitals(tmp_path_factory):
    """Two caches and tables of different people who have the same ids."""
    folder = tmp_path_factory.mktemp("hospitals")
    for seed, name in enumerate(("home", "away")):
        bags, table = planted(60, seed=seed)
        write_cache(folder / name, table.patient_id, bags)
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_run_and_its_predictions_for_another_hospital_need_no_explaining(cli, compare, hospitals, tmp_path, kind):
    run, predicted = tmp_path / "run", tmp_path / "predicted.csv"
    outcome = [word for name, value in OUTCOMES[kind].items() for word in (f"--{name}", "".join(value))]
    training = ["--head", "linear", "--repeats", 1, "--out", run, *outcome]
    cli("fit-mil", hospitals / "home", "--table", hospitals / "home.csv", *training)
    cli("predict", run, hospitals / "away", "--shared-ids", "different", "--out", predicted)

    home = compare(hospitals / "home.csv", scores=run, out="home")
    away = compare(hospitals / "away.csv", scores=predicted, reference=home.folder)
    assert (home.result.verdict, away.result.verdict) == ("adds", "adds")
    assert "treated as cross-validated" in home.page
    assert "had seen none of these patients" in away.page
    assert away.table.n.tolist() == [60]
    assert "another outcome" not in home.page + away.page


def test_scores_that_may_be_of_the_models_own_patients_are_refused(compare):
    table = cohort(60)
    scores = table[["patient_id", "score"]].assign(predicts="numeric: purity", origin="unknown")
    with pytest.raises(DataError, match="may have been trained on 60 patients"):
        compare(table, scores=scores, target="purity")
    assert "had seen none" in compare(table, scores=scores, target="purity", external=True).page


def test_a_runs_own_patients_are_not_called_external(compare, make_run):
    table = cohort()
    run = make_run("run", table, "score", target="purity")
    first = compare(table, scores=run, where="sex=male")
    second = compare(table, scores=run, where="sex=female", reference=first.folder, out="second")
    assert second.result.finding.startswith("This is a second cohort")
    assert "locked score" not in second.page
