import numpy as np

from featcache_stats.resampling import BLOCK_CELLS, Interval, percentiles, resample


def test_draws_are_of_the_cohorts_size_in_bounded_blocks():
    sizes = []

    def totals(counts):
        sizes.append(counts.size)
        return np.stack([counts.sum(axis=1), (counts == 0).mean(axis=1)])

    drawn, left_out = resample(totals, 30_000, draws=20, seed=0)
    assert (drawn == 30_000).all()
    assert len(set(left_out)) > 15
    np.testing.assert_allclose(left_out, np.exp(-1), atol=0.01)
    assert max(sizes) <= BLOCK_CELLS


def test_undefined_draws_do_not_enter_an_interval():
    assert percentiles(np.r_[np.arange(201.0), np.nan]) == Interval(100, 5, 195)
