import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from lifelines.utils import concordance_index
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from torch import nn

from featcache.cache.store import Cache
from featcache.commands.fit_mil import fit_mil
from featcache.commands.predict import predict
from featcache.mil.estimators import MILClassifier, MILRegressor, MILSurvival
from featcache.mil.heads.registry import HEADS, HeadSpec
from featcache.mil.runs.run import load_model
from featcache_stats.common.errors import DataError, UsageError
from tests.mil.helpers import OUTCOMES, QUICK, add_slide, grid, planted, write_cache

BAGS, TABLE = planted(60)
FAST = {"head": "mean", "repeats": 1, "epochs": 25, "hidden": 16, "learning_rate": 0.03}
CASES = {
    "survival": (MILSurvival, TABLE[["days", "dead"]], 0.75),
    "binary": (MILClassifier, TABLE["mutant"], 0.8),
    "multiclass": (MILClassifier, TABLE["subtype"], 0.6),
    "numeric": (MILRegressor, TABLE["size"], 0.6),
}


@pytest.mark.parametrize("kind", CASES)
def test_they_work_with_scikit_learns_tools_and_pickle(kind):
    estimator_class, y, good = CASES[kind]
    estimator = estimator_class(**FAST)
    assert clone(estimator).get_params() == estimator.get_params()
    assert (is_classifier(estimator), is_regressor(estimator)) == (kind in ("binary", "multiclass"), kind == "numeric")
    with pytest.raises(NotFittedError):
        estimator.predict(BAGS)
    assert cross_val_score(estimator, BAGS, y, cv=3, error_score="raise").mean() > good
    search = GridSearchCV(estimator, {"learning_rate": [1e-9, 0.03]}, cv=2, error_score="raise").fit(BAGS, y)
    assert search.best_params_ == {"learning_rate": 0.03}
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    assert restored.predict(BAGS).tolist() == search.predict(BAGS).tolist()


def test_probabilities_follow_the_order_of_the_classes():
    labels = TABLE["subtype"].map({"low": 10, "middle": 2, "high": 1})
    model = MILClassifier(**FAST)
    assert cross_val_score(model, BAGS, labels, cv=2, scoring="roc_auc_ovr").mean() > 0.8
    assert cross_val_score(model, BAGS, TABLE["mutant"] == 0, cv=2, scoring="roc_auc").mean() > 0.8


@pytest.mark.parametrize(("head", "kind"), [("transmil", "survival"), ("abmil", "multiclass"), ("mean", "numeric")])
def test_an_estimator_a_loaded_run_and_the_commands_agree(tmp_path, head, kind):
    cache = write_cache(tmp_path / "cache", TABLE["patient_id"], BAGS)
    run = fit_mil(cache, table=TABLE, **OUTCOMES[kind], **QUICK | {"head": head}, out=tmp_path / "run")
    new, table = planted(6, seed=1, prefix="new")
    expected = predict(run.folder, write_cache(tmp_path / "new", table["patient_id"], new), out=tmp_path / "new.csv")
    estimator = CASES[kind][0](**QUICK | {"head": head}).fit(BAGS, CASES[kind][1])
    assert estimator.cv_metric_ == pytest.approx(next(iter(run.metrics.values())), abs=1e-4)
    loaded = load_model(run.folder)
    for model, bags in ((estimator.model_, new), (loaded, Cache(tmp_path / "new").open_set().dataset())):
        found = model.predict(bags)[["score", "spread", "models"]]
        np.testing.assert_allclose(found, expected.predictions[found.columns], atol=1e-4)
    own = loaded.predict(dict(zip(TABLE["patient_id"], BAGS, strict=True)))
    pd.testing.assert_series_equal(own["score"], run.predictions["score"], atol=1e-4, check_index=False)
    assert list(own.index) == list(TABLE["patient_id"])


def test_every_usual_form_of_a_survival_outcome_is_the_same():
    model = MILSurvival(**QUICK).fit(BAGS, TABLE[["days", "dead"]])
    expected = concordance_index(TABLE["days"], -model.predict(BAGS), TABLE["dead"])
    pairs = list(zip(TABLE["dead"] == 1, TABLE["days"], strict=True))
    structured = np.array(pairs, [("event", bool), ("time", float)])
    for y in (structured, pairs, TABLE[["dead", "days"]], TABLE[["days", "dead"]].to_numpy()):
        assert model.score(BAGS, y) == pytest.approx(expected)
    with pytest.raises(DataError, match="code the event as 1"):
        model.score(BAGS, TABLE[["days", "dead"]] + 1)


def test_explain_keeps_the_order_of_the_patches_and_a_heatmap_needs_no_file():
    bags, table = planted(64, strength=0)
    for bag, positive in zip(bags, table["mutant"], strict=True):
        bag[:2, 0] += 8 * positive
    model = MILClassifier("abmil", repeats=1, epochs=30).fit(bags, table["mutant"])
    bag = np.random.default_rng(9).standard_normal((16, 8))
    bag[[3, 11], 0] += 8
    values = model.explain(torch.from_numpy(bag))
    assert sorted(values["score"].nlargest(2).index) == sorted(values["attention"].nlargest(2).index) == [3, 11]
    assert values["score"].tolist() == pytest.approx(model.predict_proba(bag[:, None])[:, 1], abs=1e-5)
    heatmap = model.heatmap(bag, grid(16))
    assert heatmap.to_frame().loc[11, ["x", "y", "score"]].tolist() == [96, 64, values["score"][11]]
    heatmap.plot().savefig(image := io.BytesIO(), format="svg")
    assert b"Log odds of mutant = 1" in image.getvalue()


@pytest.mark.parametrize(
    ("parameters", "bags", "error", "message"),
    [
        ({"head": "abmill"}, BAGS, UsageError, '`head`: .*did you mean "abmil"'),
        ({"learning_rate": -1}, BAGS, UsageError, "`learning_rate`: should be greater than 0"),
        ({"search": {"l1": 0.1}}, BAGS, UsageError, "needs a list of values for l1"),
        ({}, np.ones((60, 8)), UsageError, "must be a list of"),
        ({}, BAGS[1:], UsageError, "59 bags and y has 60"),
        ({}, [*BAGS[1:], np.ones((0, 8))], UsageError, r"X\[59\] has the shape \(0, 8\)"),
        ({}, [*BAGS[1:], np.ones((2, 9))], DataError, r"X\[59\] has 9 features a patch, not 8"),
        ({}, [*BAGS[1:], np.full((2, 8), np.nan)], DataError, r"X\[59\] holds NaN"),
    ],
)
def test_a_fault_is_named(parameters, bags, error, message):
    with pytest.raises(error, match=message):
        MILClassifier(**parameters).fit(bags, TABLE["mutant"])


class LeftColumn(nn.Module):
    """A plain head, with no attention, that looks only at the patches in a bag's first column."""

    def __init__(self, width, outputs, hidden, dropout):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(width, hidden), nn.Dropout(dropout), nn.Linear(hidden, outputs))
        self.unused = nn.Linear(1, 1)

    def forward(self, features, mask, coords):
        chosen = (mask & (coords[..., 0] == 0)).unsqueeze(-1)
        return self.layers((features * chosen).sum(1) / chosen.sum(1).clamp(min=1))


def test_one_row_registers_a_plain_module_which_gets_scaled_features_and_coordinates(tmp_path, monkeypatch):
    defaults = {"dropout": 0.1, "l1": 1e-4, "learning_rate": 0.03, "epochs": 10}
    monkeypatch.setitem(HEADS, "left", HeadSpec("left", LeftColumn, defaults, uses_coords=True))
    items = []
    for patient, bag, size in zip(TABLE["patient_id"], BAGS, TABLE["size"], strict=True):
        features = 1000 + 100 * np.random.default_rng(len(items)).standard_normal(bag.shape)
        features[::4, 0] += 50 * (size - 50)
        features[1::4, 0] -= 50 * (size - 50)
        items.append({"features": features.astype(np.float16), "coords": grid(len(bag)) + 500})
        add_slide(tmp_path / "cache", patient, **items[-1])
    run = fit_mil(tmp_path / "cache", table=TABLE, target="size", head="left", repeats=1, out=tmp_path / "run")
    assert run.metrics["R²"] > 0.8
    state = torch.get_rng_state()
    estimator = MILRegressor("left", repeats=1).fit(items, TABLE["size"])
    assert estimator.cv_scores_ == pytest.approx(run.predictions["score"].to_numpy(), abs=1e-3)
    assert torch.equal(state, torch.get_rng_state())
    again = predict(run.folder, tmp_path / "cache", out=tmp_path / "again.csv").predictions
    assert again["score"].tolist() == pytest.approx(run.predictions["score"].tolist(), abs=1e-3)
    assert list(estimator.explain(items[0]).columns) == ["score"]


def test_feature_sets_are_combined_by_their_merit():
    rng = np.random.default_rng(0)
    noise = [rng.normal(size=(7, 5)).astype(np.float16) for _ in BAGS]
    pairs = list(zip(noise, BAGS, strict=True))
    model = MILClassifier(**FAST).fit(pairs, TABLE["mutant"])
    shares = model.model_.shares.groupby("feature_set")["share"].mean()
    assert model.cv_metric_ > 0.8
    assert shares[1] > 2 * shares[0]
    assert model.predict_proba(pairs[:3]).shape == (3, 2)
    assert len(model.explain(BAGS[0], feature_set=1)) == len(BAGS[0])
    with pytest.raises(UsageError, match="a tuple of 2"):
        MILClassifier(**FAST).fit([*pairs[:-1], BAGS[-1]], TABLE["mutant"])
