import logging

import pytest

from featcache.commands.fit_mil import FitOptions
from featcache.mil.training import estimate
from featcache.mil.training.config import TrainingConfig
from featcache_stats.common.errors import UsageError
from featcache_stats.common.options import parse


def options(**given):
    return parse(FitOptions, {"cache": "cache", "table": "t.csv", "label": "y", "out": "run", **given})


def configs_of(given):
    return given.settings().configs


def test_jiangs_own_settings_are_the_first_candidate():
    first, *others = configs_of(options(preset="jiang"))
    assert (first.batch_size, first.patches, first.validation_patches, first.epoch_steps) == (8, 8, 100, 320)
    assert (first.learning_rate, first.l1, first.l2, first.cosine, first.augment) == (1e-4, 0.01, 0, True, True)
    assert len(others) == 3


def test_chius_settings_hold_for_any_head():
    for head in ("transmil", "linear", "mean"):
        first = configs_of(options(preset="chiu", head=head))[0]
        assert (first.optimiser, first.learning_rate, first.batch_size) == ("lookahead", 2e-4, 1)
        assert (first.patches, first.balanced, first.l1, first.l2) == (None, False, 0, 0)


def test_the_users_options_override_a_preset_and_its_search():
    given = options(preset="chiu", head="mean", repeats=8, min_focus=0, dropout=0.5).settings()
    assert (given.head.name, given.splitting.repeats, given.splitting.folds) == ("mean", 8, 5)
    assert (given.patches.min_focus, given.patches.min_coverage) == (0, 0.2)
    assert [config.dropout for config in given.configs] == [0.5]
    assert given.stated == {"label", "preset", "head", "repeats", "min_focus", "dropout"}


def test_a_search_is_every_combination():
    found = configs_of(options(head="abmil", search=["learning-rate=1e-4, 0.01", "patches=0,16"]))
    assert [(each.learning_rate, each.patches) for each in found] == [
        (1e-4, None),
        (1e-4, 16),
        (0.01, None),
        (0.01, 16),
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"search": "learning_rte=1"}, 'did you mean "learning_rate"'),
        ({"search": "l1"}, "write NAME=A,B"),
        ({"search": "dropout=0,1"}, "`dropout`: should be less than 1"),
        ({"search": "l1=0,1", "l1": 0.1}, "both set and searched"),
        ({"search": "epochs=" + ",".join(["1"] * 300)}, "at most 256 combinations"),
        ({"split": "4/3"}, "write I/N"),
        ({"split": "0/3"}, "write I/N"),
        ({"split_file": "folds.csv", "repeats": 2}, "`split_file` decides"),
        ({"label": ()}, "give an outcome"),
        ({"head": "abmill"}, 'did you mean "abmil"'),
        ({"hidden": 30}, "multiple of 4"),
    ],
)
def test_a_wrong_call_is_named(given, message):
    with pytest.raises(UsageError, match=message):
        options(**given)


def test_the_time_is_estimated_once_from_the_first_steps(monkeypatch, caplog):
    clock = iter(range(100))
    monkeypatch.setattr(estimate, "monotonic", lambda: next(clock))
    watching = estimate.TrainingTimer([(TrainingConfig(batch_size=10, epochs=60, patience=5), 50)] * 2)
    with caplog.at_level(logging.INFO):
        for _ in range(20):
            watching.step()
    assert caplog.messages == ["That should take between 60 s and 10 min"]
