"""A user's own head, from Python and by name, and never by what a run says."""

import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import featcache
from featcache_stats.common.errors import DataError, UsageError
from tests.mil.helpers import planted

SOURCE = """
from torch import nn

class Net(nn.Module):
    def __init__(self, width, outputs):
        super().__init__()
        self.layer = nn.Linear(width, outputs)

    def forward(self, features):
        return self.layer(features.mean(1))
"""
SHORT = {"repeats": 1, "epochs": 12, "learning_rate": 0.1}


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LazyLinear(1)

    def forward(self, features, mask):
        return self.layer(features.sum(1) / mask.sum(1, keepdim=True)).squeeze(1)


class Unmasked(Masked):
    def forward(self, features):
        return self.layer(features.mean(1))


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "my_heads.py").write_text(SOURCE)
    yield tmp_path / "my_heads.py"
    sys.modules.pop("my_heads", None)


def test_a_head_without_a_mask_never_sees_padding_and_a_module_is_left_untrained():
    bags, table = planted()
    ready = Masked()
    masked, unmasked = (featcache.MILClassifier(head, **SHORT).fit(bags, table["mutant"]) for head in (ready, Unmasked))
    assert masked.cv_metric_ > 0.8
    assert unmasked.cv_scores_ == pytest.approx(masked.cv_scores_, abs=1e-4)
    assert isinstance(ready.layer.weight, nn.UninitializedParameter)
    assert np.array_equal(pickle.loads(pickle.dumps(unmasked)).predict_proba(bags), unmasked.predict_proba(bags))


def test_a_run_names_its_head_but_only_the_user_brings_its_code(cohort, module):
    run = featcache.fit_mil(**cohort, label="mutant", head="my_heads:Net", out="run", **SHORT)
    del sys.modules["my_heads"]
    with pytest.raises(UsageError, match="runs no code that a model names"):
        featcache.predict("run", cohort["cache"], out="scores.csv")
    with pytest.raises(UsageError, match="runs no code that a model names"):
        featcache.load_model("run")
    assert "my_heads" not in sys.modules
    with pytest.raises(UsageError, match='was trained with "my_heads:Net"'):
        featcache.load_model("run", head=Masked)

    scores = featcache.predict("run", cohort["cache"], head="my_heads:Net", out="scores.csv").predictions
    assert scores["score"].to_numpy() == pytest.approx(run.predictions["score"], abs=1e-5)
    model = featcache.load_model("run", head=sys.modules["my_heads"].Net)
    assert list(model.explain(np.ones((3, 8)))) == ["score"]
    assert json.loads(Path("run/settings.json").read_text())["options"]["head"] == "my_heads:Net"


def test_a_run_is_out_of_date_once_its_head_is_edited(cohort, module):
    arguments = {**cohort, "label": "mutant", "head": "my_heads:Net", "out": "run", **SHORT}
    assert featcache.fit_mil(**arguments).metrics == featcache.fit_mil(**arguments).metrics
    module.write_text(SOURCE.replace("mean(1)", "amax(dim=1)"))
    del sys.modules["my_heads"]
    with pytest.raises(DataError, match="head_code"):
        featcache.fit_mil(**arguments)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("no_such_module:Net", "cannot be imported"),
        ("torch.nn:NoSuchClass", "cannot be imported"),
        ("torch.nn:Linear", "cannot be made"),
        ("builtins:list", "cannot be made|must be an nn.Module"),
        (nn.Linear(8, 2), "returned the shape"),
        (nn.Linear(5, 2), "fails on bags of 8 features"),
        (3, "should be a name"),
    ],
)
def test_a_faulty_head_is_named_before_a_run_is_begun(cohort, tmp_path, head, message):
    with pytest.raises(UsageError, match=message):
        featcache.fit_mil(**cohort, label="mutant", head=head, out=tmp_path / "run", **SHORT)
    assert not (tmp_path / "run/settings.json").exists()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(("name", "column"), [("Clam", "mutant"), ("Dsmil", "subtype"), ("TransMil", "mutant")])
def test_the_manuals_adapter_trains_torchmils_models(name, column):
    pytest.importorskip("torchmil")
    page = (Path(__file__).parents[2] / "docs/heads.md").read_text()
    (adapter,) = re.findall(r"(?s)```py\n(# torchmil_heads\.py.*?)```", page)
    heads = {"__name__": "torchmil_heads"}
    exec(adapter, heads)
    bags, table = planted(width=4)
    model = featcache.MILClassifier(
        heads[name], repeats=1, folds=3, epochs=4, hidden=16, learning_rate=0.05, batch_size=8
    )
    assert model.fit(bags, table[column]).cv_metric_ > 0.7
    assert model.explain(bags[0])["attention"].sum() == pytest.approx(1, abs=1e-4)
    assert model.predict_proba(bags[:1]) == pytest.approx(model.predict_proba(bags)[:1], abs=1e-5)
