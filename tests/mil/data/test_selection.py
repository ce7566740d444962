from collections import Counter

import numpy as np
import pytest

from featcache.cache.store import Cache
from featcache.mil.data.cohort import gather
from featcache.mil.data.rules import PatchRules, SlideRules
from featcache.mil.data.selection import select
from featcache_stats.common.errors import DataError
from tests.mil.helpers import add_slide, grid

ROWS = np.arange(20)


@pytest.fixture(scope="module")
def feature_set(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    quality = {"focus": 10 * ROWS, "coverage": np.where(ROWS % 2, 0.2, 0.5), "edge": 100 - ROWS, "pen": ROWS == 3}
    add_slide(cache, "measured", np.ones((20, 2)), quality=quality, coords=grid(20)[::-1])
    add_slide(cache, "imported", np.zeros((20, 2)))
    return Cache(cache).open_set()


def selected(feature_set, slide_id="measured", **rules):
    removed = Counter()
    return select(feature_set, feature_set.record(slide_id), PatchRules(**rules), removed).rows.tolist(), removed


@pytest.mark.parametrize(
    ("rules", "rows", "removed"),
    [
        ({}, range(20), {}),
        ({"min_focus": 50}, range(6, 20), {"focus at most 50": 6}),
        ({"min_focus": 50, "min_coverage": 0.2}, range(6, 20, 2), {"focus at most 50": 6, "coverage at most 0.2": 7}),
        ({"drop_edge": 0.15}, range(17), {"the 15% nearest the edge": 3}),
        ({"max_pen": 0}, set(range(20)) - {3}, {"pen above 0": 1}),
    ],
)
def test_each_rule_counts_what_it_removed(feature_set, rules, rows, removed):
    found, counts = selected(feature_set, **rules)
    assert (sorted(found), counts) == (sorted(rows), removed)


def test_patches_come_row_by_row_or_in_a_fixed_shuffle(feature_set):
    assert selected(feature_set, spatial_order=True)[0] == list(ROWS[::-1])
    assert selected(feature_set)[0] == selected(feature_set, "imported")[0] != list(ROWS)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"min_focus": 50}, '`min_focus` needs the measure "focus", which slide "imported"'),
        ({"spatial_order": True}, "needs the positions"),
        ({"with_pixels": True}, "keep.pixels"),
    ],
)
def test_a_rule_that_needs_what_a_slide_lacks_says_so(feature_set, rules, message):
    with pytest.raises(DataError, match=message):
        selected(feature_set, "imported", **rules)


def test_a_patient_left_with_no_patch_is_counted_and_a_cohort_left_with_none_is_an_error(tmp_path):
    for slide_id, focus in (("blurred", 1), ("sharp", 99)):
        add_slide(tmp_path, slide_id, np.full((4, 2), focus), quality={"focus": np.full(4, focus)})
    feature_set = Cache(tmp_path).open_set()
    cohort = gather(feature_set, feature_set.records(), None, SlideRules(), PatchRules(min_focus=50))
    assert (list(cohort.patients), cohort.excluded_patients) == (
        ["sharp"],
        {"no patch left by the selection": ["blurred"]},
    )
    with pytest.raises(DataError, match=r"leaves no patch \(focus at most 100 removed 8\)"):
        gather(feature_set, feature_set.records(), None, SlideRules(), PatchRules(min_focus=100))
